# Fits of the built-in models, and of Stan programs.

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

# Numbers and arrays as CmdStan's JSON has them, and a factor as its levels and their numbers.
json <- function(value) {
  listed <- function(items) paste0("[", paste(items, collapse = ","), "]")
  if (is.data.frame(value)) value <- as.matrix(value)
  if (is.factor(value)) return(json(list(.levels = as.list(levels(value)), .codes = as.integer(value))))
  if (is.list(value)) {
    items <- vapply(value, json, "")
    if (is.null(names(value))) return(listed(items))
    return(paste0("{", paste(sprintf("%s:%s", quoted(names(value)), items), collapse = ","), "}"))
  }
  if (!is.numeric(value) && !is.logical(value)) return(if (is.character(value)) quoted(value[1L]) else "null")
  items <- sprintf("%.17g", as.numeric(value))
  items[is.na(value)] <- "NaN"
  if (is.null(dim(value)) || !length(value)) return(if (length(value) == 1L) items else listed(items))
  # The last index changes slowest here, and is innermost there.
  for (size in rev(dim(value))) {
    columns <- unname(split(items, rep(seq_len(size), each = length(items) / size)))
    items <- paste0("[", do.call(paste, c(columns, sep = ",")), "]")
  }
  items
}

fit <- function(model, data, out, quiet, options, program = NULL) {
  out <- path.expand(if (is.null(out)) tempfile("simnuts-") else out)
  dir.create(scratch <- tempfile("simnuts-"))
  on.exit(unlink(scratch, recursive = TRUE))
  files <- file.path(scratch, c("data.parquet", "data.json", "init.json", "new.parquet"))
  if (!is.null(program) && is.list(data) && !is.data.frame(data)) {
    writeLines(if (length(data)) json(data) else "{}", files[[2L]], useBytes = TRUE)
    data <- files[[2L]]
  } else if (!is.character(data)) {
    write_data(data, files[[1L]])
    data <- files[[1L]]
  }
  if (is.function(options[["init"]])) options[["init"]] <- replicate(4L, options[["init"]](), simplify = FALSE)
  if (is.list(options[["init"]])) {
    writeLines(json(options[["init"]]), files[[3L]])
    options[["init"]] <- files[[3L]]
  }
  if (is.list(options[["predict"]])) {
    write_data(options[["predict"]], files[[4L]])
    options[["predict"]] <- files[[4L]]
  }
  if (!is.null(program)) options[["data"]] <- path.expand(data)
  arguments <- c("fit", model, flags(c(list(out = out), options)), "--", path.expand(c(program, data)[[1L]]))
  aliases <- structure(list("the data", "the data", "init", "the rows to predict"), names = files)
  printed <- run(arguments, quiet, aliases)
  new_fit(out, printed)
}

fit_regression <- function(formula, data, family = "gaussian", ..., level = 0.95, seed = 1, out = NULL, quiet = FALSE) {
  if (is.function(family)) family <- family()
  if (inherits(family, "family")) {
    known <- c("gaussian identity" = "gaussian", "binomial logit" = "binomial", "poisson log" = "poisson")
    known <- known[paste(family$family, family$link)]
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

fit_stan <- function(model, data = list(), ..., set = NULL, level = 0.95, seed = 1, out = NULL, quiet = FALSE) {
  options <- list(set = vapply(as.list(set), json, ""), level = level, seed = seed, ...)
  fit("stan", data, out, quiet, options, program = model)
}

compare <- function(...) {
  fits <- list(...)
  labels <- vapply(as.list(substitute(list(...)))[-1L], function(own) as_line(own)[[1L]], "", USE.NAMES = FALSE)
  labels[nzchar(names(fits))] <- names(fits)[nzchar(names(fits))]
  folders <- vapply(fits, function(own) if (is.character(own)) path.expand(own) else own$path, "", USE.NAMES = FALSE)
  path <- tempfile("simnuts-", fileext = ".parquet")
  on.exit(unlink(path))
  run(c("compare", flags(list(name = strtrim(labels, 60L), out = path)), "--", folders), TRUE, NULL)
  read_table(path)
}
