# A method written in R: the effect on log FeNO at the slowest flow, as a stand-in for that on log_jaw.
data <- as.data.frame(arrow::read_parquet("data.parquet"))
fit <- function(own) {
  model <- lm(log(feno) ~ x, aggregate(cbind(feno, x) ~ id, subset(own, flow == min(flow)), mean))
  data.frame(own[1, c("scenario", "replicate")], method = "slow-flow", parameter = "log_jaw.x",
             estimate = coef(model)[["x"]], std_error = sqrt(vcov(model)["x", "x"]),
             conf_low = confint(model)["x", 1], conf_high = confint(model)["x", 2])
}
estimates <- do.call(rbind, lapply(split(data, data[c("scenario", "replicate")], drop = TRUE), fit))
arrow::write_parquet(estimates, "from-r.parquet")
