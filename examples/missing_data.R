# A trial in which the sicker patients of one arm tend to drop out. docs/tutorial.md walks through it.
generate <- function(n, effect, dependence) {
  arm <- rep_len(0:1, n)
  early <- effect * arm + rnorm(n)
  y <- effect * arm + 0.8 * (early - effect * arm) + 0.6 * rnorm(n)
  # Whether a patient drops out depends on the early visit, which everyone attends.
  y[runif(n) < plogis(-1 - dependence * arm * early)] <- NA
  list(data = data.frame(arm, early, y), truth = c(arm = effect))
}

complete_cases <- function(data) lm(y ~ arm, data)

# Draws the missing outcomes from their posterior predictive distribution, given the arm and the early visit.
impute <- function(data, model) {
  sigma <- sqrt(deviance(model) / rchisq(1, df.residual(model)))
  beta <- coef(model) + sigma * backsolve(qr.R(model$qr), rnorm(3))
  missing <- is.na(data$y)
  data$y[missing] <- cbind(1, data$arm, data$early)[missing, , drop = FALSE] %*% beta + rnorm(sum(missing), sd = sigma)
  data
}

# Rubin's rules over m imputations.
imputation <- function(data, m) {
  model <- lm(y ~ arm + early, data)
  fits <- replicate(m, coef(summary(lm(y ~ arm, impute(data, model))))["arm", 1:2])
  within <- mean(fits[2, ]^2)
  between <- (1 + 1 / m) * var(fits[1, ])
  list(
    parameter = "arm", estimate = mean(fits[1, ]), std_error = sqrt(within + between),
    df = (m - 1) * (1 + within / between)^2, missing = mean(is.na(data$y))
  )
}
