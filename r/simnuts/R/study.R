# Simulation studies.

# What the config calls the file that the session's functions are saved to.
bundle <- "session.rds"

quoted <- function(text) {
  text <- gsub("([\\\"])", "\\\\\\1", enc2utf8(text))
  paste0("\"", gsub("\r", "\\r", gsub("\n", "\\n", text, fixed = TRUE), fixed = TRUE), "\"")
}

toml <- function(value) {
  if (inherits(value, "formula")) value <- as_line(value)
  if (is.factor(value)) value <- as.character(value)
  is_plain <- is.list(value) || is.numeric(value) || is.character(value) || is.logical(value)
  if (!is_plain || is.data.frame(value) || length(dim(value)) > 2L || is.atomic(value) && anyNA(value)) {
    what <- if (is_plain && is.null(dim(value))) "NA" else paste("a", class(value)[[1L]])
    fail(
      "a setting or an option cannot be ", what,
      "; use numbers, text and lists, and let the function take anything else from a global variable"
    )
  }
  # The function gets a matrix, or a vector with names, back as one.
  if (is.matrix(value)) return(toml(list(.array = unname(lapply(split(value, row(value)), as.list)))))
  if (is.atomic(value) && !is.null(names(value))) return(toml(list(.array = as.list(value))))
  if (is.atomic(value) && length(value) == 1L) {
    if (is.character(value)) quoted(value) else tolower(if (is.logical(value)) value else sprintf("%.17g", value))
  } else if (is.null(names(value))) {
    paste0("[", toString(vapply(as.list(value), toml, "")), "]")
  } else {
    paste0("{", toString(sprintf("%s = %s", quoted(names(value)), vapply(as.list(value), toml, ""))), "}")
  }
}

# A data frame has a scenario in each row.
blocks <- function(grid) {
  if (is.data.frame(grid)) {
    lapply(seq_len(nrow(grid)), function(row) lapply(as.list(grid), function(column) list(column[[row]])))
  } else if (is.null(names(grid))) {
    unlist(lapply(grid, blocks), recursive = FALSE)
  } else {
    list(lapply(as.list(grid), unname))
  }
}

# Saves functions with the variables, helpers and packages that they would find here.
save_functions <- function(functions, labels, path) {
  objects <- list(functions = functions, globals = as.list(reach(functions, labels)$globals))
  session <- list(
    libraries = .libPaths(), packages = setdiff(.packages(), "simnuts"), options = options("contrasts", "na.action"),
    objects = serialize(objects, NULL, xdr = FALSE)
  )
  writeBin(serialize(session, NULL), path)
}

# Returns the arguments that name what it has written.
write_config <- function(config, generate, methods, folder) {
  functions <- list()
  refer <- function(name, method) {
    if (!is.function(method)) return(method)
    if (name %in% names(functions)) fail("two functions are named `", name, "`")
    functions[[name]] <<- method
    paste0(bundle, ":", name)
  }
  entry <- function(method, name) {
    options <- if (is.list(method)) method else list(method = method)
    if (nzchar(name)) options[["name"]] <- name
    if (is.function(options[["method"]]) && is.null(options[["name"]])) {
      fail("give each method a name, as in list(ols = ols)")
    }
    options[["method"]] <- refer(options[["name"]], options[["method"]])
    if (!is.null(options[["rename"]])) options[["rename"]] <- as.list(options[["rename"]])
    options
  }
  config$generator <- refer("generator", generate)
  names <- if (is.null(names(methods))) character(length(methods)) else names(methods)
  config$methods <- unname(Map(entry, as.list(methods), names))
  writeLines(paste(names(config), "=", vapply(config, toml, "")), file.path(folder, "study.toml"), useBytes = TRUE)
  if (length(functions)) {
    labels <- rapply(config, function(own) if (is.language(own)) as_line(own) else as.character(own))
    save_functions(functions, unique(labels), file.path(folder, bundle))
  }
  source <- if (length(functions)) c("--source", bundle, file.path(folder, bundle))
  c(file.path(folder, "study.toml"), "--directory=.", source)
}

# One function alone is called what the user calls it.
named <- function(methods, expression) {
  if (!is.function(methods)) return(methods)
  structure(list(methods), names = if (is.name(expression)) deparse(expression) else "method")
}

# Runs a command on a config with the keys of `config`, with the flags of the `job`.
drive <- function(command, generate, methods, settings, grid, config, job, out, quiet) {
  config <- config[lengths(config) > 0L]
  out <- path.expand(if (is.null(out)) tempfile("simnuts-") else out)
  dir.create(scratch <- tempfile("simnuts-"))
  on.exit(unlink(scratch, recursive = TRUE))
  if (is.character(generate) && endsWith(tolower(generate), ".toml")) {
    if (is.list(methods) || is.data.frame(grid)) {
      fail("with a config, `methods` lists the names to run, and `grid` is a list of axes")
    }
    config[sprintf("settings.%s", names(settings))] <- as.list(settings)
    config[sprintf("grid.%s", names(grid))] <- lapply(grid, unname)
    arguments <- c(path.expand(generate), flags(list(set = vapply(config, toml, ""), methods = methods)))
  } else {
    if (length(settings)) config$settings <- as.list(settings)
    if (length(grid)) config$grid <- blocks(grid)
    arguments <- write_config(config, generate, methods, scratch)
  }
  aliases <- structure(list("the study", ""), names = c(file.path(scratch, "study.toml"), paste0(bundle, ":")))
  printed <- run(c(command, arguments, flags(c(list(out = out), job))), quiet, aliases)
  new_study(out, printed)
}

run_study <- function(generate, methods = NULL, settings = NULL, grid = NULL, replicates = NULL, out = NULL,
                      seed = NULL, level = NULL, test = NULL, margin = NULL, calibration = NULL, until_mcse = NULL,
                      redo = NULL, threads = NULL, quiet = FALSE) {
  config <- list(seed = seed, level = level, test = test, margin = margin, calibration = calibration)
  job <- list(replicates = replicates, until_mcse = until_mcse, redo = redo, threads = threads)
  drive("run", generate, named(methods, substitute(methods)), settings, grid, config, job, out, quiet)
}

solve_study <- function(generate, methods = NULL, ..., setting, target, settings = NULL, grid = NULL, out = NULL,
                        seed = NULL, level = NULL, test = NULL, margin = NULL, quiet = FALSE) {
  config <- list(seed = seed, level = level, test = test, margin = margin)
  job <- list(`for` = setting, target = target, ...)
  drive("solve", generate, named(methods, substitute(methods)), settings, grid, config, job, out, quiet)
}
