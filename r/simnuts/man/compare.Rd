\name{compare}
\alias{compare}
\title{Compare regressions by how well they predict}
\description{
Sets fits side by side by leave-one-out cross-validation. They must be of the same outcome in the same rows.
}
\usage{
compare(...)
}
\arguments{
\item{\dots}{Fits that were made with \code{loo = TRUE}, or their folders. They may be named.}
}
\value{
A data frame with the best first. \code{elpd_diff} is how far each falls behind it, and \code{se_diff} the standard error of that.
}
\examples{
if (has_program()) {
  line <- fit_regression(dist ~ speed, cars, loo = TRUE, threads = 1)
  curve <- fit_regression(dist ~ s(speed), cars, loo = TRUE, threads = 1)
  compare(line, curve)
}
}
