\name{fit_stan}
\alias{fit_stan}
\title{Sample a Stan program}
\description{
Samples any Stan program, with no C++ compiler. A \file{.stan} file needs stanli, which comes with
\command{pip install "simnuts[stan]"}.
}
\usage{
fit_stan(model, data = list(), ..., set = NULL, level = 0.95, seed = 1,
  out = NULL, quiet = FALSE)
}
\arguments{
\item{model}{The path of a \file{.stan} file, or of a library that BridgeStan has built.}
\item{data}{A list of numbers and arrays, a data frame, or a file's path. A data frame gives each variable its column, and
  \code{N} its number of rows. A factor fills an integer variable with the numbers of its levels.}
\item{\dots}{Any flag that \command{simnuts fit stan --help} lists, with \code{_} for \code{-}. For example
  \code{keep = c("mu", "tau")} or \code{ess = 4000}. \code{init} may be a list of initial values, a list of such lists, or a
  function that returns one.}
\item{set}{A list of the variables that the data lack, such as \code{list(J = 8)}.}
\item{level}{The probability inside each interval.}
\item{seed}{The seed of the sampler.}
\item{out}{The folder for the results. By default a temporary one.}
\item{quiet}{Whether to hide the notes on how the data were read and fitted.}
}
\value{
A fit, as from \code{\link{read_results}}. One that has not converged gives a warning, and its \code{converged} is false.
}
\examples{
\dontrun{
fit <- fit_stan("line.stan", data.frame(x = cars$speed, y = cars$dist))
posterior::as_draws_df(fit)
}
}
