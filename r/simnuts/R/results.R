# Folders of results, as data frames.

# A larger table takes a noticeable time, so it is read when it is first used.
read_at_once <- 1e6

read_table <- function(path) {
  nanoparquet::read_parquet(path, options = nanoparquet::parquet_options(class = character()))
}

new_study <- function(path, printed = NULL) {
  study <- list2env(list(path = normalizePath(path), printed = printed))
  study$report <- file.path(study$path, "report.html")
  offer <- function(name) {
    file <- file.path(study$path, paste0(name, ".parquet"))
    state <- function() file.info(file, extra_cols = FALSE)[c("size", "mtime")]
    seen <- state()
    if (is.na(seen$size)) return()
    if (seen$size < read_at_once) return(assign(name, read_table(file), study))
    delayedAssign(name, assign.env = study, {
      if (!identical(state(), seen)) fail(study$path, " has changed since; open it again with read_results()")
      read_table(file)
    })
  }
  lapply(c("summary", "estimates", "outcomes", "solution"), offer)
  structure(study, class = "simnuts_study")
}

new_fit <- function(path, printed = NULL) {
  path <- normalizePath(path)
  # The folder may hold other files too.
  metadata <- nanoparquet::read_parquet_metadata(file.path(path, "estimates.parquet"))
  notes <- metadata$file_meta_data$key_value_metadata[[1L]]
  names <- c("estimates", strsplit(c(notes$value[notes$key == "tables"], "draws")[[1L]], "\n", fixed = TRUE)[[1L]])
  names <- setdiff(names, "term_draws")
  files <- structure(file.path(path, paste0(names, ".parquet")), names = names)
  tables <- lapply(files[file.exists(files)], read_table)
  fit <- list(
    estimates = tables$estimates, draws = tables[["draws"]], converged = all(tables$estimates$status == "ok"),
    tables = tables, path = path, report = file.path(path, "report.html"), printed = printed
  )
  structure(fit, class = "simnuts_fit")
}

term_draws <- function(fit) {
  path <- file.path(fit$path, "term_draws.parquet")
  if (!file.exists(path)) fail("the fit has no draws of smooths or group effects")
  read_table(path)
}

read_results <- function(path) {
  if (file.exists(file.path(path, "summary.parquet"))) return(new_study(path))
  if (file.exists(file.path(path, "estimates.parquet"))) return(new_fit(path))
  fail(path, " holds no results; for a study that is under way, run `simnuts summarize`")
}

print.simnuts_study <- function(x, ...) {
  if (is.null(x$printed)) print(utils::head(x$summary, 20L), ...) else cat(x$printed)
  invisible(x)
}

print.simnuts_fit <- function(x, ...) {
  if (is.null(x$printed)) print(x$estimates, ...) else cat(x$printed)
  invisible(x)
}

coef.simnuts_fit <- function(object, method = NULL, ...) {
  rows <- object$estimates
  if (is.null(method)) method <- c(setdiff(rows$method, "ml"), "ml")
  rows <- rows[rows$method == method[[1L]], ]
  structure(rows$estimate, names = rows$parameter)
}

as_draws_df.simnuts_fit <- function(x, ...) { # nolint: object_name_linter.
  if (is.null(x$draws)) fail("none of the fit's methods makes draws")
  posterior::as_draws_df(x$draws[!endsWith(names(x$draws), "__")], ...)
}

as_draws.simnuts_fit <- as_draws_df.simnuts_fit # nolint: object_name_linter.
