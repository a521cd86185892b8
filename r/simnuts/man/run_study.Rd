\name{run_study}
\alias{run_study}
\title{Run a simulation study}
\description{
Simulates each scenario many times, applies each method to every replicate, and summarises how they did, with Monte Carlo
errors. It uses every core, and computes only what the folder \code{out} still lacks. An interrupt saves the finished
fits, and the same call carries on.
}
\usage{
run_study(generate, methods = NULL, settings = NULL, grid = NULL,
  replicates = NULL, out = NULL, seed = NULL, level = NULL, test = NULL,
  margin = NULL, calibration = NULL, until_mcse = NULL, redo = NULL,
  threads = NULL, quiet = FALSE)
}
\arguments{
\item{generate}{A function that returns \code{list(data = , truth = )}, where \code{truth} is a named vector. Or a
  built-in generator's name, or the path of a \file{.toml} config.}
\item{methods}{A named list. Each is a function, a built-in method's name, or a list of its \code{method} and options,
  such as \code{list(method = "regression", formula = y ~ x)} or \code{list(method = ols, timeout = 60)}. With a config,
  the names of the methods to run.}
\item{settings}{A list of the settings that all scenarios share.}
\item{grid}{A list of axes, with a scenario for each combination of their values. Or a data frame with a row for each
  scenario.}
\item{replicates}{The number for each scenario, 1000 by default; or the cap, with \code{until_mcse}.}
\item{out}{The folder for the results. By default a temporary one.}
\item{seed}{The root of every random stream, 1 by default.}
\item{level}{The probability inside each interval, 0.95 by default.}
\item{test, margin}{What counts as significant: \code{"two-sided"}, \code{"greater"}, \code{"less"} or
  \code{"equivalence"}, against a margin that is 0 by default.}
\item{calibration}{Whether the generator draws the truth from the prior.}
\item{until_mcse}{A Monte Carlo error to reach in each scenario, such as \code{c(coverage = 0.005)}.}
\item{redo}{The names of methods whose fits are discarded first.}
\item{threads}{How many cores to use. By default all.}
\item{quiet}{Whether to hide progress and notes.}
}
\details{
A function gets, by name, whichever it asks for of the settings, its options, \code{data} and \code{level}. It runs in
another R process, with the variables and helpers that it uses and the packages that are attached. Random numbers are
seeded before each call, so do not call \code{set.seed}.

A method returns a fitted model, or a table with \code{parameter}, \code{estimate} and any of \code{std_error},
\code{df}, \code{conf_low}, \code{conf_high} and \code{p_value}. Any further column of numbers is kept and averaged. The
option \code{rename = c(armtreated = "effect")} matches a coefficient to a truth of another name. An error or a crash
costs one fit.

If a function has changed since the folder's fits were made, the call is refused until \code{redo} names its methods.
}
\value{A study, as from \code{\link{read_results}}.}
\examples{
generate <- function(n, effect) {
  x <- rnorm(n)
  list(data = data.frame(x, y = effect * x + rnorm(n)), truth = c(x = effect))
}
ols <- function(data) lm(y ~ x, data)
if (has_program()) {
  run_study(generate, list(ols = ols), settings = list(n = 200),
            grid = list(effect = c(0, 0.3)), replicates = 100, threads = 1)
}
}
