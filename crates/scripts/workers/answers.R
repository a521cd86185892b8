# Takes the numbers out of the objects that methods return. It computes none: a table with no interval gets one later.

mistake <- function(...) stop(errorCondition(paste0(...), class = "simnuts_mistake"))

description <- function(value) {
  if (is.null(value)) return("nothing")
  names <- sprintf("`%s`", utils::head(names(value), 12L))
  named <- if (length(names)) paste0(" with the names ", toString(names))
  paste0("an object of class `", class(value)[[1L]], "`", named)
}

# What packages call the columns of a table of coefficients, with the preferred first.
column_names <- list(
  std_error = c("robust se", "Robust S.E.", "Std. Error", "Std.Error", "se(coef)", "Std.err", "SE"),
  p_value = c("Pr(>|t|)", "Pr(>|z|)", "Pr(>|W|)", "p-value", "p"),
  df = c("df", "DF")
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
    table <- summary[[name]]
    if (is.data.frame(table)) table <- as.matrix(table)
    if (is.list(table)) table <- table[["cond"]]
    if (is.matrix(table)) return(table)
  }
  NULL
}

has_converged <- function(fit) {
  if (isS4(fit)) return(!inherits(fit, "merMod") || identical(as.numeric(fit@optinfo$conv$opt), 0))
  !is.list(fit) || !identical(fit[["converged"]], FALSE)
}

from_model <- function(fit) {
  summary <- if (inherits(fit, "aov")) stats::summary.lm(fit) else summary(fit)
  if (is.data.frame(summary)) return(from_table(summary))
  table <- coefficient_table(summary)
  found <- lapply(column_names, function(names) {
    places <- match(names, colnames(table), 0L)
    if (any(places > 0L)) table[, places[places > 0L][[1L]]]
  })
  if (is.null(found$std_error)) {
    variance <- tryCatch(diag(as.matrix(stats::vcov(fit))), error = function(error) NULL)
    estimate <- if (length(variance)) stats::coef(fit)
    if (!is.numeric(estimate) || is.null(names(estimate))) mistake("it returned ", description(fit))
    if (!is.null(names(variance))) variance <- variance[names(estimate)]
    return(list(parameter = names(estimate), estimate = unname(estimate), std_error = sqrt(unname(variance))))
  }
  # The interval goes with the summary's own test.
  if (is.null(found$df) && "Pr(>|t|)" %in% colnames(table)) found$df <- stats::df.residual(fit)
  c(list(parameter = rownames(table), estimate = table[, 1L], converged = has_converged(fit)), found)
}

as_answer <- function(value, level) {
  if (inherits(value, c("draws", "stanreg", "brmsfit", "stanfit"))) {
    draws <- unclass(if (inherits(value, "draws")) posterior::as_draws_matrix(value) else as.matrix(value))
    list(draws = matrix(draws, nrow(draws), dimnames = list(NULL, colnames(draws))))
  } else if (inherits(value, "try-error")) {
    stop(attr(value, "condition"))
  } else if (inherits(value, "error")) {
    stop(value)
  } else if (inherits(value, "htest")) {
    from_test(value, level)
  } else if (is.data.frame(value) && !inherits(value, "mipo")) {
    from_table(value)
  } else {
    from_model(value)
  }
}
