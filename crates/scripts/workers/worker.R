# Serves requests from simnuts: it loads the user's files, keeps one data set, and calls functions on it.

loaded <- new.env()
# Calls are evaluated here, beside the data.
frame <- new.env(parent = globalenv())

read_script <- function(file, home) {
  lines <- strsplit(rawToChar(file$bytes), "\n", fixed = TRUE, useBytes = TRUE)[[1L]]
  Encoding(lines) <- "UTF-8"
  code <- parse(text = lines, srcfile = srcfilecopy(file$name, lines), keep.source = TRUE, encoding = "UTF-8")
  places <- attr(code, "srcref")
  for (k in seq_along(code)) {
    tryCatch(eval(code[[k]], home), error = function(error) {
      stop(file$name, ":", places[[k]][[1L]], ": ", conditionMessage(error), call. = FALSE)
    })
  }
  home
}

read_bundle <- function(file) {
  outer <- unserialize(file$bytes)
  .libPaths(c(outer$libraries, .libPaths()))
  for (package in rev(outer$packages)) library(package, character.only = TRUE)
  options(outer$options)
  bundle <- unserialize(outer$objects)
  list2env(bundle$globals, globalenv())
  list2env(bundle$functions, parent = emptyenv())
}

# Two files may use one name, so each after the first has an environment of its own, which its `source` fills too.
own_environment <- function() {
  above <- new.env(parent = globalenv())
  home <- new.env(parent = above)
  above$source <- function(file, local = home, ...) base::source(file, local = local, ...)
  home
}

# The worker asks these of a fitted model, and would not find their methods in a file's own environment.
register_methods <- function(home) {
  for (generic in c("summary", "coef", "vcov", "df.residual")) {
    for (name in ls(home)[startsWith(ls(home), paste0(generic, "."))]) {
      if (is.function(home[[name]])) .S3method(generic, substring(name, nchar(generic) + 2L), home[[name]])
    }
  }
}

load_files <- function(request) {
  if (!l10n_info()[["UTF-8"]]) suppressWarnings(Sys.setlocale("LC_CTYPE", "C.UTF-8"))
  homes <- list()
  compiler::enableJIT(loaded$compiler_level)
  for (file in request$files) {
    # Anything random at the top of a file is then the same in every worker.
    set.seed(1L)
    home <- if (length(homes)) own_environment() else globalenv()
    homes[[file$name]] <- if (file$is_bundle) read_bundle(file) else read_script(file, home)
    if (!identical(home, globalenv())) register_methods(home)
  }
  loaded$compiler_level <- compiler::enableJIT(0L)
  loaded$names <- vapply(request$functions, `[[`, "", "name")
  loaded$functions <- lapply(request$functions, function(own) {
    home <- homes[[own$file]]
    found <- get0(own$name, home, mode = "function", inherits = FALSE)
    if (is.null(found)) {
      known <- sprintf("`%s`", Filter(function(name) is.function(home[[name]]), ls(home)))
      stop(own$file, " has no function `", own$name, "`", if (length(known)) "; it has ", toString(known))
    }
    found
  })
  list(functions = unname(Map(describe, loaded$functions, loaded$names, list(request))))
}

# The calls from the user's function down to the error, with their files and lines.
format_traceback <- function(calls, first) {
  calls <- calls[-seq_len(first)]
  is_handler <- vapply(calls, function(call) identical(call[[1L]], quote(.handleSimpleError)), NA)
  calls <- calls[seq_len(min(which(is_handler), length(calls)) - 1L)]
  lines <- vapply(calls, function(call) {
    place <- attr(call, "srcref")
    file <- if (!is.null(place)) paste0(" at ", attr(place, "srcfile")$filename, ":", place[[1L]])
    paste0(strtrim(deparse(call, nlines = 1L), 100L), file)
  }, "")
  paste(c("Traceback:", utils::head(sprintf("%3d. %s", seq_along(lines), lines), 40L)), collapse = "\n")
}

as_call <- function(step) {
  name <- loaded$names[[step$place + 1L]]
  arguments <- step$arguments
  if (nzchar(step$data)) arguments[[step$data]] <- quote(data)
  home <- new.env(parent = frame)
  # The call bears the function's name, for the traceback, unless that would hide the data.
  if (name == "data") name <- "fun"
  home[[name]] <- loaded$functions[[step$place + 1L]]
  list(call = as.call(c(as.name(name), arguments)), home = home, generates = step$generates, level = step$level)
}

# A method can change these kinds of data in place, so each gets a copy.
is_mutable <- function(data) {
  if (!is.list(data)) return(is.environment(data))
  if (inherits(data, "data.frame")) return(inherits(data, "data.table"))
  !is.object(data) && any(vapply(data, is_mutable, NA))
}

copy <- function(data) {
  if (is.environment(data)) return(unserialize(serialize(data, NULL)))
  if (inherits(data, "data.table")) return(data.table::copy(data))
  if (is_mutable(data)) data[] <- lapply(data, copy)
  data
}

put <- function(data) {
  frame$data <- data
  loaded$original <- NULL
  list()
}

# Compiling the loop below takes as long as it saves in this many calls.
worth_compiling <- 5000L

# Makes the calls after the `done`th. An error ends it, and it is then called again. Its variables are local for speed.
make_calls <- function(batch) {
  global <- globalenv()
  steps <- batch$steps
  seeds <- batch$seeds
  values <- batch$values
  starts <- batch$starts
  deadline <- batch$deadline
  cycle <- length(steps)
  k <- batch$done
  on.exit({
    loaded$compiler_level <- compiler::enableJIT(0L)
    list2env(list(values = values, starts = starts), batch)
  })
  # R compiles the user's functions as it would anywhere, but not ours, for which that would cost more than it gains.
  compiler::enableJIT(loaded$compiler_level)
  for (k in seq.int(k + 1L, batch$total)) {
    starts[[k]] <- now <- .Internal(Sys.time())
    place <- (k - 1L) %% cycle + 1L
    if (now > deadline && place == 1L && k > 1L) return(batch$total <- k - 1L)
    batch$done <- k
    step <- steps[[place]]
    global$.Random.seed <- seeds[[k]]
    if (step$generates) {
      value <- eval(step$call, step$home, global)
      data <- if (is.list(value)) value[["data"]]
      if (is.null(data) && !all(c("data", "truth") %in% names(value))) mistake("it returned ", description(value))
      frame$data <- data
      loaded$original <- if (!is.atomic(data) && is_mutable(data)) data
      value <- value[["truth"]]
      if (is.object(value)) value <- as.list(value)
    } else {
      if (!is.null(loaded$original)) frame$data <- copy(loaded$original)
      value <- eval(step$call, step$home, global)
      if (is.object(value)) value <- as_answer(value, step$level)
    }
    if (!is.null(value)) values[[k]] <- value
  }
}

call_functions <- function(request) {
  total <- length(request$seeds)
  batch <- list2env(list(
    steps = lapply(request$steps, as_call), seeds = request$seeds, total = total, done = 0L, notes = list(),
    values = vector("list", total), starts = rep(NA_real_, total + 1L),
    deadline = .Internal(Sys.time()) + request$seconds
  ))
  note <- function(kind, text) {
    text <- paste(text, collapse = " ")
    batch$notes[[length(batch$notes) + 1L]] <- list(call = batch$done - 1L, kind = kind, text = text)
  }
  on_warning <- function(warning) {
    if (getOption("warn") >= 2L) return()
    if (getOption("warn") >= 0L) note("warning", conditionMessage(warning))
    tryInvokeRestart("muffleWarning")
  }
  trace <- function(error) {
    if (!request$traceback || inherits(error, "simnuts_mistake")) return()
    calls <- sys.calls()
    first <- Position(function(call) identical(call, quote(eval(step$call, step$home, global))), calls, right = TRUE)
    if (!is.na(first)) note("traceback", format_traceback(calls, first))
  }
  on_error <- function(error) {
    note(if (inherits(error, "simnuts_mistake")) "mistake" else "error", conditionMessage(error))
    batch$starts[[batch$done + 1L]] <- .Internal(Sys.time())
    cycle <- length(batch$steps)
    if (batch$steps[[(batch$done - 1L) %% cycle + 1L]]$generates) batch$done <- batch$done + cycle - 1L
  }
  if (loaded$calls < worth_compiling && (loaded$calls <- loaded$calls + total) >= worth_compiling) {
    loaded$make_calls <- compiler::cmpfun(make_calls, list(optimize = 3L))
  }
  while (batch$done < batch$total) {
    tryCatch(withCallingHandlers(loaded$make_calls(batch), warning = on_warning, error = trace), error = on_error)
  }
  made <- seq_len(batch$total)
  if (is.na(batch$starts[[batch$total + 1L]])) batch$starts[[batch$total + 1L]] <- .Internal(Sys.time())
  list(batch$values[made], batch$starts[made + 1L] - batch$starts[made], batch$notes)
}

# The data as plain vectors and lists, with the few attributes that have a meaning elsewhere.
portable <- function(value) {
  if (inherits(value, "POSIXlt")) value <- as.POSIXct(value)
  if (inherits(value, "integer64")) value <- as.double(value)
  if (!is.null(value) && !is.atomic(value) && !is.list(value)) mistake("they hold ", description(value))
  kept <- intersect(c("dim", "dimnames", "names", "levels"), names(attributes(value)))
  class <- intersect(class(value), c("data.frame", "ordered", "factor", "Date", "POSIXct"))
  plain <- if (is.list(value)) lapply(unclass(value), portable) else value
  attributes(plain) <- c(attributes(value)[kept], if (length(class)) list(class = class))
  plain
}

reply_to <- function(kind, request) {
  switch(kind,
    load = load_files(request),
    call = call_functions(request),
    put = put(request),
    get = list(portable(if (is.null(loaded$original)) frame$data else loaded$original)),
    save = list(serialize(if (is.null(loaded$original)) frame$data else loaded$original, NULL))
  )
}

# The pipes are opened for each message, since a user's function may close all connections.
serve <- function(compiler_level) {
  list2env(list(compiler_level = compiler_level, make_calls = make_calls, calls = 0L), loaded)
  repeat {
    pipe <- file("/dev/fd/3", "rb", raw = TRUE)
    if (!length(readBin(pipe, "integer"))) break
    request <- unserialize(pipe)
    close(pipe)
    reply <- tryCatch(reply_to(request[[1L]], request[[2L]]), error = function(error) {
      list(refusal = conditionMessage(error))
    })
    bytes <- serialize(reply, NULL, xdr = FALSE, version = 2L)
    pipe <- file("/dev/fd/4", "wb", raw = TRUE)
    writeBin(length(bytes), pipe)
    writeBin(bytes, pipe)
    close(pipe)
  }
}
