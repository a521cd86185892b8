\name{fit_regression}
\alias{fit_regression}
\alias{fit_feno}
\alias{fit_fanova}
\title{Fit a Bayesian model to a data frame}
\description{
\code{fit_regression} fits a regression of measurements, levels, counts or survival, with smooths and group effects.
\code{fit_feno} relates covariates to the parameters of exhaled nitric oxide, from the columns \code{id}, \code{flow} and
\code{feno}. \code{fit_fanova} compares two groups' curves over time.
}
\usage{
fit_regression(formula, data, family = "gaussian", ..., level = 0.95, seed = 1,
  out = NULL, quiet = FALSE)

fit_feno(data, covariates = NULL, ..., level = 0.95, seed = 1, out = NULL,
  quiet = FALSE)

fit_fanova(data, ..., level = 0.95, seed = 1, out = NULL, quiet = FALSE)
}
\arguments{
\item{formula}{Such as \code{y ~ arm + s(age) + (1 | site)}. Its variables must be columns of \code{data}.}
\item{data}{A data frame, or a file's path. A factor keeps its order, so its first level is the reference.}
\item{family}{\code{"gaussian"}, \code{"student"}, \code{"logistic"}, \code{"ordinal"}, \code{"binomial"},
  \code{"poisson"}, \code{"negative-binomial"} or \code{"cox"}. R's \code{gaussian}, \code{binomial} and \code{poisson} serve too.}
\item{covariates}{The names of the covariates' columns.}
\item{\dots}{Any flag that \command{simnuts fit MODEL --help} lists, with \code{_} for \code{-}. For example
  \code{prior = c(coefficients = "normal(0, 1)")}, \code{reference = c(arm = "placebo")}, \code{weights = "count"},
  \code{ml = TRUE} for the frequentist fit as well, \code{ess = 4000} or
  \code{overwrite = TRUE}. \code{effects = "arm"} adds marginal means, differences and ratios to the estimates, and \code{by = "sex"}
  gives them in subgroups. \code{hypothesis = "average.arm[new] < 0"}, \code{predict = new_data} and \code{loo = TRUE} add
  \code{hypotheses}, \code{predictions} and \code{loo} to the \code{tables}. \code{fit_fanova} takes its columns as \code{response}, \code{time}, \code{id} and \code{group}.}
\item{level}{The probability inside each interval.}
\item{seed}{The seed of the sampler.}
\item{out}{The folder for the results. By default a temporary one.}
\item{quiet}{Whether to hide the notes on how the data were read and fitted.}
}
\value{
A fit, as from \code{\link{read_results}}. One that has not converged gives a warning, and its \code{converged} is false.
}
\examples{
if (has_program()) {
  fit <- fit_regression(len ~ supp + dose, ToothGrowth, threads = 1)
  fit$estimates[c("parameter", "estimate", "conf_low", "conf_high")]
}
}
