\name{has_program}
\alias{has_program}
\alias{simnuts}
\title{Whether the simnuts program is installed}
\description{
The package drives the \command{simnuts} program, which pip or cargo installs. It looks at the environment variable
\env{SIMNUTS}, then along the path, and then in \file{~/.local/bin} and \file{~/.cargo/bin}.

The program's errors are raised with the class \code{simnuts_error}, and also \code{simnuts_input_error} if the data or an
argument must be corrected. Its warnings have the class \code{simnuts_warning}.
}
\usage{has_program()}
\value{\code{TRUE} or \code{FALSE}.}
\examples{has_program()}
