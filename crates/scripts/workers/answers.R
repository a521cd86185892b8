# Takes the numbers out of the objects that methods return. It computes none: a table with no interval gets one later.

mistake <- function(...) stop(errorCondition(paste0(...), class = "simnuts_mistake"))

description <- function(value) {
  if (is.null(value)) return("nothing")
  names <- sprintf("`%s`", utils::head(names(value), 12L))
  named <- if (length(names)) paste0(" with the names ", toString(names))
  paste0("an object of class `", class(value)[[1L]], "`", named)
}

# What packages call the columns of a table of coefficients, with the preferred first.
meanings <- c(
  "robust se" = "std_error", "Robust S.E." = "std_error", "Std. Error" = "std_error", Std.Error = "std_error",
  "se(coef)" = "std_error", Std.err = "std_error", SE = "std_error",
  "Pr(>|t|)" = "p_value", "Pr(>|z|)" = "p_value", "Pr(>|W|)" = "p_value", "p-value" = "p_value", p = "p_value",
  df = "df", DF = "df"
)

from_table <- function(table) {
  columns <- lapply(unclass(table), function(column) if (is.factor(column)) as.character(column) else as.vector(column))
  columns <- columns[vapply(columns, is.atomic, NA)]
  if (is.character(attr(table, "row.names"))) structure(columns, row.names = attr(table, "row.names")) else columns
}

from_test <- function(test, level) {
  interval <- test$conf.int
  if (!is.null(interval) && abs(attr(interval, "conf.level") - level) > 1e-12) {
    mistake("its test has another level than the study; take the argument `level`, and pass `conf.level = level`")
  }
  estimate <- unname(test$estimate)
  # A test of two samples reports both, and its interval is for the first less the second.
  if (length(estimate) == 2L && !is.null(interval)) estimate <- estimate[[1L]] - estimate[[2L]]
  if (length(estimate) != 1L) mistake("its test has no single estimate")
  list(
    estimate = estimate, std_error = unname(test$stderr), p_value = unname(test$p.value),
    conf_low = interval[1L], conf_high = interval[2L]
  )
}

coefficient_table <- function(summary) {
  if (is.matrix(summary)) return(summary)
  if (!is.list(summary)) return(NULL)
  for (name in c("coefficients", "tTable", "p.table", "table")) {
    table <- .subset2(summary, name)
    if (is.matrix(table)) return(table)
    if (is.data.frame(table)) table <- as.matrix(table)
    if (is.list(table)) table <- table[["cond"]]
    if (is.matrix(table)) return(table)
  }
  NULL
}

has_converged <- function(fit) {
  if (isS4(fit)) return(!inherits(fit, "merMod") || fit@optinfo$conv$opt == 0 && !any(fit@optinfo$conv$lme4$code < 0))
  !is.list(fit) || !isFALSE(.subset2(fit, "converged")) && !isFALSE(.subset2(fit, "convInfo")$isConv)
}

residual_df <- function(fit) {
  if (inherits(fit, "gls")) return(fit$dims$N - fit$dims$p)
  if (inherits(fit, "coeftest")) attr(fit, "df") else stats::df.residual(fit)
}

from_draws <- function(draws) list(draws = matrix(draws, nrow(draws), dimnames = list(NULL, colnames(draws))))

from_coefficients <- function(fit) {
  variance <- tryCatch(diag(as.matrix(stats::vcov(fit))), error = function(error) NULL)
  estimate <- if (length(variance)) stats::coef(fit)
  if (!is.numeric(estimate) || is.null(names(estimate))) mistake("it returned ", description(fit))
  if (!is.null(names(variance))) variance <- variance[names(estimate)]
  list(parameter = names(estimate), estimate = unname(estimate), std_error = sqrt(unname(variance)))
}

from_model <- function(fit, summary = base::summary(fit)) {
  if (inherits(summary, "data.frame")) return(from_table(summary))
  table <- coefficient_table(summary)
  labels <- dimnames(table)
  places <- match(names(meanings), labels[[2L]])
  answer <- list(parameter = labels[[1L]], converged = has_converged(fit))
  dimnames(table) <- NULL
  for (k in seq_along(places)[!is.na(places)]) {
    if (is.null(answer[[meanings[[k]]]])) answer[[meanings[[k]]]] <- table[, places[[k]]]
  }
  if (is.null(answer$std_error)) return(from_coefficients(fit))
  answer$estimate <- table[, 1L]
  # The interval goes with the summary's own test. Beside any other than a t test, `DF` is that of a penalised term.
  has_t_test <- !is.null(answer$p_value) && any(labels[[2L]] == "t value", labels[[2L]] == "t-value")
  answer$df <- if (has_t_test && is.null(answer$df)) residual_df(fit) else if (has_t_test) answer$df
  answer
}

as_answer <- function(value, level) {
  for (class in oldClass(value)) {
    switch(class,
      lm = , mipo = return(from_model(value)),
      aov = return(from_model(value, stats::summary.lm(value))),
      coeftest = return(from_model(value, value[, , drop = FALSE])),
      data.frame = return(from_table(value)),
      htest = return(from_test(value, level)),
      draws = return(from_draws(posterior::as_draws_matrix(value))),
      stanreg = , brmsfit = , stanfit = return(from_draws(as.matrix(value))),
      "try-error" = stop(attr(value, "condition")),
      error = stop(value)
    )
  }
  from_model(value)
}
