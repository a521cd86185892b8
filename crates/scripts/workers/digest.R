# Describes a function: its arguments, and a form of all that it uses in which comments and layout do not show.

# With `<-` for `=`, and no braces round a single expression.
restyled <- function(code) {
  if (is.function(code) && !is.primitive(code)) code <- call("function", formals(code), body(code))
  if (!is.call(code)) return(code)
  if (identical(code[[1L]], quote(`{`)) && length(code) == 2L) return(restyled(code[[2L]]))
  if (identical(code[[1L]], quote(`=`))) code[[1L]] <- quote(`<-`)
  for (k in which(vapply(as.list(code), is.call, NA))) code[k] <- list(restyled(code[[k]]))
  code
}

as_text <- function(code) {
  text <- deparse(restyled(code), width.cutoff = 500L, control = c("keepInteger", "keepNA", "niceNames", "digits17"))
  gsub("<pointer: [^>]*>", "", text)
}

# A value with its code as text, and its environments as lists.
canonical <- function(value, seen = list()) {
  if (is.function(value) || is.language(value)) return(as_text(value))
  if (is.environment(value)) {
    if (!is_users(value) || identical(value, globalenv()) || any(vapply(seen, identical, NA, value))) return(NULL)
    return(lapply(contents(value), canonical, c(seen, value)))
  }
  if (is.atomic(value) && is.null(attributes(value))) return(value)
  body <- if (is.atomic(value)) `attributes<-`(value, NULL)
  if (is.list(value)) body <- lapply(unclass(value), canonical, seen)
  # A data.table gains an index by being looked at.
  list(body, lapply(attributes(value)[names(attributes(value)) != "index"], canonical, seen))
}

# Without the header, which has R's version.
digests <- function(objects) lapply(objects, function(value) serialize(canonical(value), NULL, version = 2L)[-(1:14)])

describe <- function(fun, name, request) {
  used <- reach(structure(list(fun), names = name), unlist(request$labels))
  is_code <- vapply(used$objects, is.function, NA)
  # Loading a package must not count towards a fit's time limit.
  lapply(used$packages, requireNamespace, quietly = TRUE)
  arguments <- as.list(formals(args(fun)))
  named <- names(arguments) != "..."
  list(
    arguments = names(arguments)[named],
    required = names(arguments)[named & vapply(arguments, identical, NA, substitute())],
    takes_any = !all(named),
    sets_seed = "set.seed" %in% used$called,
    dialect = paste0("R ", R.version$major, ".", sub("[.].*", "", R.version$minor)),
    functions = digests(used$objects[is_code]),
    values = digests(c(used$objects[!is_code], used$named))
  )
}
