# The functions that simnuts and its peers are both timed on.
sample_of <- function(n) list(data = rnorm(n), truth = c(mean = 0))
sample_mean <- function(data) c(estimate = mean(data), std_error = sd(data) / sqrt(length(data)))

line_of <- function(n) {
  x <- rnorm(n)
  list(data = data.frame(x, y = 0.3 * x + rnorm(n)), truth = c(x = 0.3))
}
slope <- function(data) setNames(coef(summary(lm(y ~ x, data)))[2, 1:2], c("estimate", "std_error"))

# At rstanarm's defaults.
covers <- function(data) {
  interval <- rstanarm::posterior_interval(rstanarm::stan_glm(y ~ x, data = data, refresh = 0), 0.95, pars = "x")
  c(covers = interval[[1]] <= 0.3 && 0.3 <= interval[[2]])
}
