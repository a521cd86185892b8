# Fits of the built-in models.

# A column as Parquet can hold it, or NULL.
plain_column <- function(column) {
  if (inherits(column, "POSIXlt")) column <- as.POSIXct(column)
  if (inherits(column, "difftime")) return(as.numeric(column))
  if (inherits(column, "integer64")) return(as.double(column))
  if (inherits(column, c("Date", "POSIXct"))) return(column)
  # As in R's own models, text is a factor and a level may be NA.
  if (is.character(column)) column <- factor(column)
  if (is.factor(column)) return(structure(column, levels = ifelse(is.na(levels(column)), "NA", levels(column))))
  if (is.atomic(column) && !is.complex(column) && !is.raw(column) && NCOL(column) == 1L) as.vector(unclass(column))
}

write_data <- function(data, path) {
  columns <- Filter(Negate(is.null), lapply(as.list(as.data.frame(data, optional = TRUE)), plain_column))
  if (!length(columns) || !length(columns[[1L]])) fail("the data have no rows")
  nanoparquet::write_parquet(list2DF(columns), path, compression = "uncompressed")
}

fit <- function(model, data, out, quiet, options) {
  out <- path.expand(if (is.null(out)) tempfile("simnuts-") else out)
  aliases <- list()
  if (!is.character(data)) {
    file <- tempfile("simnuts-", fileext = ".parquet")
    on.exit(unlink(file))
    write_data(data, file)
    aliases[[file]] <- "the data"
    data <- file
  }
  printed <- run(c("fit", model, flags(c(list(out = out), options)), "--", path.expand(data)), quiet, aliases)
  new_fit(out, printed)
}

fit_regression <- function(formula, data, family = "gaussian", ..., level = 0.95, seed = 1, out = NULL, quiet = FALSE) {
  if (is.function(family)) family <- family()
  if (inherits(family, "family")) {
    known <- c("gaussian identity" = "gaussian", "binomial logit" = "logistic")[paste(family$family, family$link)]
    if (is.na(known)) fail("there is no family `", family$family, "` with the link `", family$link, "`")
    family <- unname(known)
  }
  fit("regression", data, out, quiet, list(formula = formula, family = family, level = level, seed = seed, ...))
}

fit_feno <- function(data, covariates = NULL, ..., level = 0.95, seed = 1, out = NULL, quiet = FALSE) {
  fit("feno", data, out, quiet, list(covariates = covariates, level = level, seed = seed, ...))
}

fit_fanova <- function(data, ..., level = 0.95, seed = 1, out = NULL, quiet = FALSE) {
  fit("fanova", data, out, quiet, list(level = level, seed = seed, ...))
}
