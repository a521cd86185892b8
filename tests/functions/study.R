# Functions for the tests. study.py has the same.
noise <- function(n) rnorm(n)
slope <- 0.5

generate <- function(n, failing = FALSE) {
  x <- noise(n)
  if (failing && x[[1]] > 1.5) stop("no data today")
  if (failing && x[[1]] < -1.5) quit()
  list(data = data.frame(x, y = slope * x + noise(n)), truth = c(x = slope, sigma = 1))
}

ols <- function(data) lm(y ~ x, data)

first <- function(data, shift = 0) {
  list(parameter = "x", estimate = data$x[[1]] + shift, std.error = 1, df = 4, size = nrow(data), chance = runif(1))
}

# Misbehaves where the first x is above 1.
awkward <- function(data, how) {
  cat("noise\n")
  message("more noise")
  if (data$x[[1]] > 1) {
    switch(how,
      error = deeper(),
      quit = quit(),
      crash = tools::pskill(Sys.getpid(), 11L),
      killed = tools::pskill(Sys.getpid(), tools::SIGKILL),
      memory = numeric(1e13),
      endless = repeat NULL,
      child = system("exec sleep 987"),
      nothing = return(NULL),
      garbage = return(list(estimate = mean)),
      warning = warning("odd value ", round(data$x[[1]], 2)),
      harmless = closeAllConnections()
    )
  }
  c(x = data$x[[1]])
}

deeper <- function() stop("it went wrong")

threads <- function(data) c(x = as.numeric(Sys.getenv("OPENBLAS_NUM_THREADS")))
misspelt <- function(data) data.frame(parameter = "X1", estimate = 1)
half_misspelt <- function(data) c(x = 1, sigam = 1)
text <- function(data) "done"

seeded <- function(n) {
  set.seed(1)
  generate(n)
}

from_prior <- function(n) {
  mu <- rnorm(1)
  list(data = rnorm(n, mu), truth = c(mu = mu))
}

conjugate <- function(y, widen = 1) {
  list(draws = cbind(mu = rnorm(400, sum(y) / (length(y) + 1), widen / sqrt(length(y) + 1))))
}
