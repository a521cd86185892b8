# Runs the program, and passes on its messages.

bad_input <- 2L
not_converged <- 3L
# A bar for a shorter command would only flicker.
progress_after <- 0.5

fail <- function(..., is_input = TRUE) {
  stop(errorCondition(paste0(...), class = c(if (is_input) "simnuts_input_error", "simnuts_error")))
}

program <- function() {
  chosen <- Sys.getenv("SIMNUTS")
  if (nzchar(chosen)) return(path.expand(chosen))
  # pip and cargo install to the last two, which an R started from a desktop may not have on its path.
  folders <- c(strsplit(Sys.getenv("PATH"), ":", fixed = TRUE)[[1L]], "~/.local/bin", "~/.cargo/bin")
  paths <- file.path(folders, "simnuts")
  c(path.expand(paths[file.access(paths, 1L) == 0L & !dir.exists(paths)]), "")[[1L]]
}

has_program <- function() file.exists(program())

as_line <- function(formula) paste(trimws(deparse(formula, width.cutoff = 500L)), collapse = " ")

# A flag for each value of each option. A value with a name gives KEY=VALUE.
flags <- function(options) {
  if (!all(nzchar(names(options)))) fail("each further argument needs a name")
  each <- function(key, value) {
    flag <- paste0("--", chartr("_.", "--", key))
    if (isTRUE(value)) return(flag)
    if (!length(value) || isFALSE(value)) return(NULL)
    if (is.language(value)) value <- as_line(value)
    texts <- vapply(as.list(value), function(one) format(one, digits = 15L, scientific = FALSE, decimal.mark = "."), "")
    paste0(flag, "=", if (!is.null(names(value))) paste0(names(value), "="), texts)
  }
  unlist(Map(each, names(options), options), use.names = FALSE)
}

new_progress <- function() {
  began <- proc.time()[["elapsed"]]
  bar <- NULL
  list(
    show = function(done, total) {
      if (is.null(bar) && done < total && proc.time()[["elapsed"]] - began > progress_after) {
        bar <<- utils::txtProgressBar(style = 3L, file = stderr())
      }
      if (!is.null(bar)) utils::setTxtProgressBar(bar, done / total)
    },
    close = function() {
      if (!is.null(bar)) close(bar)
      bar <<- NULL
    }
  )
}

# Returns the tables that the command prints. In its messages, each of `aliases` stands for a temporary path.
run <- function(arguments, quiet, aliases) {
  if (nzchar(Sys.getenv("SIMNUTS_WORKER"))) fail("simnuts cannot be called from a study; move the call to another file")
  if (!has_program()) fail("cannot find the simnuts program; install it, or set SIMNUTS to its path", is_input = FALSE)
  rscript <- Sys.getenv("SIMNUTS_RSCRIPT", file.path(R.home("bin"), "Rscript"))
  words <- c(
    "env", "R_TESTS=", paste0("SIMNUTS_RSCRIPT=", rscript), paste0("R_LIBS=", paste(.libPaths(), collapse = ":")),
    program(), "--for-package", if (quiet) "--quiet", arguments
  )
  # Closing the pipe, as on an interrupt, makes the program save and stop.
  output <- pipe(paste(paste(shQuote(words), collapse = " "), "< /dev/null 2>&1; echo status $?"), "r")
  progress <- new_progress()
  # A warning about a function must not wait for the end of the study.
  before <- options(warn = if (getOption("warn") == 0L) 1L else getOption("warn"))
  on.exit({
    options(before)
    close(output)
    progress$close()
  })
  heard <- list(table = NULL, error = NULL, status = NULL)
  while (length(line <- readLines(output, 1L, encoding = "UTF-8"))) {
    for (path in names(aliases)) line <- gsub(path, aliases[[path]], line, fixed = TRUE)
    kind <- sub(" .*", "", line)
    text <- chartr("\x1e", "\n", substr(line, nchar(kind) + 2L, nchar(line)))
    if (kind == "progress") {
      if (!quiet) do.call(progress$show, as.list(as.numeric(strsplit(text, " ", fixed = TRUE)[[1L]])))
      # R looks for an interrupt here.
      Sys.sleep(0)
    } else if (kind == "note") {
      progress$close()
      message(text)
    } else if (kind == "warning") {
      warning(warningCondition(text, class = "simnuts_warning"))
    } else if (kind %in% names(heard)) {
      heard[[kind]] <- c(heard[[kind]], text)
    } else {
      heard$error <- c(heard$error, sub("^error: ", "", line))
    }
  }
  status <- as.integer(c(heard$status, 1L)[[1L]])
  if (!status %in% c(0L, not_converged)) {
    cause <- if (length(heard$error)) heard$error else paste("simnuts ended with the status", status)
    fail(trimws(paste(cause, collapse = "\n")), is_input = status == bad_input)
  }
  paste(heard$table, collapse = "\n")
}
