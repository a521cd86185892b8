\name{solve_study}
\alias{solve_study}
\title{Find a sample size, or any other setting}
\description{
Finds the value of a setting at which a measure, such as power, reaches a target. It spends its replicates near the answer,
and gives an interval for it.
}
\usage{
solve_study(generate, methods = NULL, ..., setting, target, settings = NULL,
  grid = NULL, out = NULL, seed = NULL, level = NULL, test = NULL,
  margin = NULL, quiet = FALSE)
}
\arguments{
\item{generate, methods, settings, grid, out, seed, level, test, margin, quiet}{As for \code{\link{run_study}}.}
\item{setting}{The name of a number among the \code{settings}, whose value there is where the search starts.}
\item{target}{Such as \code{c(power = 0.9)} or \code{c(ci_length = 0.5)}.}
\item{\dots}{Any flag that \command{simnuts solve --help} lists, such as \code{parameter = "arm"}, \code{precision = 0.05},
  \code{range = c(10, 500)}, or \code{step = 0} for a setting that need not be whole.}
}
\value{
A study, as from \code{\link{read_results}}. Its \code{solution} has a row for each scenario and method, with the \code{value},
its interval from \code{low} to \code{high}, and a \code{paragraph} for a protocol. A target that is out of reach gives a warning.
}
\examples{
if (has_program()) {
  size <- solve_study("trial", "ml", setting = "participants", target = c(power = 0.8),
    settings = list(effect = 1), precision = 0.1, threads = 1)
  size$solution[c("value", "low", "high")]
}
}
