library(simnuts)

message_of <- function(code) tryCatch(code, simnuts_input_error = conditionMessage)
if (!has_program()) {
  message("skipped: the simnuts program is not installed")
  quit()
}

# Functions from the prompt take along their helpers, variables, S3 methods and attached packages.
library(splines)
options(contrasts = c("contr.sum", "contr.poly"))
slope <- 0.5
noise <- function(n) rnorm(n)
generate <- function(n, label) {
  stopifnot(label == "a \"b\"\\ \u00e9", getOption("contrasts")[[1]] == "contr.sum", is.function(bs))
  x <- noise(n)
  list(data = structure(data.frame(x, y = slope * x + noise(n)), class = c("mine", "data.frame")), truth = c(x = slope))
}
format.mine <- function(x, ...) "7"
ols <- function(data) lm(y ~ x, data)
shifted <- function(by) function(data, scale) c(b = scale * as.numeric(format(data)) + by)
methods <- list(
  ols = ols, bayes = list(method = "regression", formula = y ~ x),
  closure = list(method = shifted(100), scale = 2, rename = c(b = "x"))
)
out <- tempfile()
study <- function(...) {
  settings <- list(label = "a \"b\"\\ \u00e9")
  run_study(generate, methods, settings, data.frame(n = c(30, 60)), out = out, threads = 1, quiet = TRUE, ...)
}
first <- study(replicates = 20)
rows <- split(first$estimates, first$estimates$method)
stopifnot(
  nrow(first$estimates) == 120, rows$closure$estimate == 114, rows$ols$setting_n == rep(c(30, 60), each = 20),
  abs(rows$ols$estimate - rows$bayes$estimate) < 5 * rows$ols$std_error / sqrt(400),
  grepl("Performance", utils::capture.output(first)[[1]])
)
more <- study(replicates = 30)$estimates
stopifnot(identical(more$estimate[more$replicate <= 20], first$estimates$estimate))
stopifnot(identical(read_results(out)$estimates, more))
noise <- function(n) rnorm(n, sd = 2)
stopifnot(grepl("`generator` has changed, through `noise`", message_of(study(replicates = 30))))
stopifnot(grepl("cannot be a data.frame", message_of(run_study(generate, methods, list(n = cars)))))

# Settings keep their types, and a formula takes along what it names.
square <- function(x) x^2
typed <- function(m, v, df) {
  stopifnot(identical(m, matrix(1:6 / 2, 2)), identical(v, c(a = 1, b = 2)))
  list(data = data.frame(x = 1:9, y = rt(9, df)), truth = c("square(x)" = 0))
}
by_formula <- list(method = function(data, model) lm(as.formula(model), data), model = y ~ square(x))
settings <- list(m = matrix(1:6 / 2, 2), v = c(a = 1, b = 2))
rows <- run_study(typed, list(a = by_formula), settings, list(df = c(3, Inf)), 1, threads = 1, quiet = TRUE)$estimates
stopifnot(identical(rows$df, c(3, Inf)), rows$status == "ok")

# A factor's first level is the reference.
options(contrasts = c("contr.treatment", "contr.poly"))
teeth <- transform(ToothGrowth, supp = factor(supp, c("VC", "OJ")), dose = scale(dose))
teeth$len[[1]] <- NA
fit <- fit_regression(len ~ supp + dose, teeth, gaussian, prior = c(coefficients = "normal(0, 100)"), quiet = TRUE)
effect <- fit$estimates[fit$estimates$parameter == "supp[OJ]", ]
error <- effect$estimate - coef(lm(len ~ supp + dose, teeth))[["suppOJ"]]
stopifnot(fit$converged, abs(error) < 5 * effect$std_error / sqrt(effect$ess_bulk))
stopifnot(grepl("the data: there is no column `sup`", message_of(fit_regression(len ~ sup, teeth))))
counts <- fit_regression(breaks ~ wool + (1 | tension), warpbreaks, poisson, ml = TRUE, threads = 1, quiet = TRUE)
plain <- coef(glm(breaks ~ wool + tension, poisson, warpbreaks))[["woolB"]]
stopifnot(abs(c(coef(counts)[["wool[B]"]], coef(counts, "ml")[["wool[B]"]]) - plain) < 0.01)
stopifnot(nrow(counts$tables$groups) == 6)
line <- fit_regression(
  dist ~ speed, cars, effects = "speed=10,20", hypothesis = "speed > 4", predict = data.frame(speed = c(10, 20)),
  loo = TRUE, threads = 1, quiet = TRUE
)
stopifnot(all.equal(diff(line$tables$predictions$estimate), coef(line)[["average.speed[20]"]]))
stopifnot(all.equal(line$tables$hypotheses$probability, mean(line$draws$speed > 4)), ncol(term_draws(counts)) == 6)
stopifnot(compare(flat = fit_regression(dist ~ 1, cars, loo = TRUE, quiet = TRUE), line)$fit == c("line", "flat"))
two <- function(n) list(data = list(a = rnorm(n), b = rnorm(n, 1)), truth = c(gap = 1))
student <- function(data) data.frame(parameter = "gap", estimate = 0, p_value = t.test(data$a, data$b)$p.value)
size <- solve_study(
  two, student, setting = "n", target = c(power = 0.9), settings = list(n = 10), precision = 0.1, threads = 1,
  quiet = TRUE
)
stopifnot(abs(log(size$solution$value / power.t.test(delta = 1, power = 0.9)$n)) < 0.2)
if (requireNamespace("posterior", quietly = TRUE)) {
  draws <- posterior::as_draws_df(fit)
  stopifnot(posterior::nchains(draws) == 4, all.equal(mean(draws[["supp[OJ]"]]), effect$estimate))
  stopifnot(nrow(posterior::summarise_draws(posterior::as_draws(fit))) == nrow(fit$estimates))
}
