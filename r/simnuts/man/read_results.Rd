\name{read_results}
\alias{read_results}
\title{Open a folder of results}
\description{Opens the folder of a study, a fit or a replay, whether R, Python or the command line wrote it.}
\usage{read_results(path)}
\arguments{\item{path}{The folder.}}
\value{
Both kinds have the folder's \code{path}, and that of its \code{report} for a browser.

A study has the data frames \code{summary}, with each measure and its Monte Carlo error; \code{estimates}, with every fit;
and \code{outcomes}, which counts how fits ended. A large one is read when it is first used.

A fit has \code{estimates}, \code{draws}, whether it has \code{converged}, and a list of all its \code{tables}.
\code{coef} and \code{posterior::as_draws_df} take it. Of several methods, \code{coef(fit, "ml")} chooses one.
}
\examples{
if (has_program()) {
  folder <- tempfile()
  fit_regression(dist ~ speed, cars, out = folder, threads = 1, quiet = TRUE)
  read_results(folder)$converged
}
}
