\name{term_draws}
\alias{term_draws}
\title{The draws of smooths and group effects}
\description{
Reads the draws of each smooth's coefficients and of each group's effects, which can be too many to come with every fit.
}
\usage{
term_draws(fit)
}
\arguments{
\item{fit}{A regression with smooths or group effects.}
}
\value{
A data frame with the same rows as \code{fit$draws}.
}
