# Returns a data set, and the true value of each parameter. Do not set a seed: the study does.
generate <- function(n, effect) {
  arm <- factor(rep_len(c("control", "treated"), n))
  baseline <- rnorm(n)
  y <- effect * (arm == "treated") + 0.7 * baseline + rnorm(n)
  list(data = data.frame(arm, baseline, y), truth = c("arm[treated]" = effect))
}

# A method returns a fitted model. R's `armtreated` is matched to `arm[treated]`.
adjusted <- function(data) lm(y ~ arm + baseline, data)

# Or it returns a table. Any further column of numbers is kept and averaged.
unadjusted <- function(data) {
  test <- t.test(data$y[data$arm == "treated"], data$y[data$arm == "control"])
  list(
    parameter = "arm[treated]", estimate = test$estimate[[1]] - test$estimate[[2]], std_error = test$stderr,
    df = test$parameter[[1]], p_value = test$p.value
  )
}
