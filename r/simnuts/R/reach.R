# Finds the user's own objects that some functions use. The R package sends them to the workers, and those hash them.

# Functions that may be handed another by its name.
by_name <- c(
  "do.call", "get", "get0", "mget", "match.fun", "parse", "str2lang", "call", "as.name", "as.symbol", "as.formula",
  "reformulate", "apply", "lapply", "sapply", "vapply", "mapply", "tapply", "outer", "Map", "Reduce", "aggregate"
)

class_setters <- c("structure", "class<-", "oldClass<-", "attr<-")
longest_name <- 1000L

is_users <- function(home) {
  !identical(home, emptyenv()) && !identical(home, baseenv()) && !isNamespace(home) &&
    !startsWith(paste0(attr(home, "name"), ""), "package:")
}

# NULL for an argument that a closure was not given.
value_in <- function(name, home) tryCatch(get(name, home, inherits = FALSE), error = function(error) NULL)

contents <- function(home) {
  names <- sort(setdiff(ls(home, all.names = TRUE, sorted = FALSE), ".Random.seed"), method = "radix")
  structure(lapply(names, value_in, home), names = names)
}

# The names that `code` calls, reads before it has set them, or mentions in a formula; its strings; and its packages.
scan_code <- function(code) {
  found <- new.env()
  add <- function(kind, name) found[[kind]] <- c(found[[kind]], name)
  each <- function(parts, set) {
    for (k in seq_along(parts)) set <- walk(parts[[k]], set)
    set
  }
  # Returns the names that are certain to have been set.
  walk <- function(code, set) {
    if (missing(code)) return(set)
    if (is.character(code)) {
      add("strings", code)
      for (text in code[grepl("[~(]", code) & nchar(code, "bytes") < longest_name]) {
        terms <- tryCatch(str2lang(text), error = function(error) NULL)
        if (is.call(terms)) add("mentioned", all.names(terms))
      }
    }
    if (is.name(code) && !as.character(code) %in% set) add("read", as.character(code))
    if (!is.call(code)) return(set)
    parts <- as.list(code)
    if (!is.name(parts[[1L]])) return(each(parts, set))
    head <- as.character(parts[[1L]])
    parts <- parts[-1L]
    if (!paste(head, "()") %in% set) add("called", head)
    if (head %in% c("::", ":::", "library", "require") && length(parts)) {
      add("packages", as.character(parts[[1L]]))
    } else if (head == "~") {
      add("mentioned", setdiff(all.vars(code), set))
      each(parts, c(set, all.vars(code)))
    } else if (head %in% c("$", "@")) {
      set <- walk(parts[[1L]], set)
    } else if (head == "function") {
      each(c(as.list(parts[[1L]]), parts[2L]), c(set, names(parts[[1L]])))
    } else if (head %in% c("<-", "=") && is.name(parts[[1L]])) {
      is_function <- is.call(parts[[2L]]) && identical(parts[[2L]][[1L]], quote(`function`))
      set <- c(walk(parts[[2L]], set), paste0(as.character(parts[[1L]]), c("", if (is_function) " ()")))
    } else if (head == "for") {
      walk(parts[[3L]], c(walk(parts[[2L]], set), as.character(parts[[1L]])))
    } else if (head == "if") {
      set <- walk(parts[[1L]], set)
      branches <- lapply(parts[-1L], walk, set)
      if (length(branches) == 2L) set <- intersect(branches[[1L]], branches[[2L]])
    } else {
      if (head %in% c("<-", "=") && is.call(parts[[1L]])) add("called", paste0(all.names(parts[[1L]]), "<-"))
      after <- each(parts, set)
      if (head %in% c("{", "(")) set <- after
    }
    set
  }
  walk(code, character())
  lapply(as.list(found), function(own) unique(own[!is.na(own) & nzchar(own) & nchar(own, "bytes") < longest_name]))
}

# The environment in which R would find `name`, starting from `home`.
find_home <- function(name, home, mode) {
  while (!identical(home, emptyenv())) {
    if (exists(name, home, inherits = FALSE) && (mode == "any" || is.function(value_in(name, home)))) return(home)
    home <- parent.env(home)
  }
  NULL
}

# Returns `objects`, the `roots` with all that they use; `globals`, those of them that a closure is not saved with;
# `named`, what else they may find by the `labels` or a formula; the `packages` that they use; and all
# that is `called`.
reach <- function(roots, labels = character()) {
  found <- list2env(list(objects = roots, packages = character(), classes = character(), generics = character()))
  on_path <- lapply(seq_along(search()), as.environment)
  is_among <- function(value, values) any(vapply(values, identical, NA, value))
  follow <- function(name, from, mode) {
    home <- find_home(name, from, mode)
    if (is.null(home)) return()
    if (!is_users(home)) {
      found$packages <- union(found$packages, sub("^package:", "", environmentName(home)))
    } else if (!is_among(home, found$homes[names(found$homes) == name])) {
      found$homes <- c(found$homes, structure(list(home), names = name))
      value <- structure(list(value_in(name, home)), names = name)
      if (is_among(home, on_path)) found$globals <- c(found$globals, value)
      found$objects <- c(found$objects, value)
      visit(value[[1L]], from)
    }
  }
  visit_code <- function(code, home) {
    if (!is.environment(home) || !is_users(home)) return()
    uses <- scan_code(code)
    looks_up <- any(uses$called %in% by_name)
    found$packages <- union(found$packages, uses$packages)
    found$called <- union(found$called, uses$called)
    if (any(uses$called %in% class_setters)) found$classes <- union(found$classes, uses$strings)
    if ("UseMethod" %in% uses$called) found$generics <- union(found$generics, uses$strings)
    if (looks_up) found$lookups <- c(found$lookups, home)
    if (length(uses$mentioned)) found$mentions <- c(found$mentions, list(list(names = uses$mentioned, home = home)))
    if (any(uses$called %in% c("source", "sys.source"))) {
      for (file in Filter(file.exists, uses$strings[grepl("[.][Rr]$", uses$strings)])) {
        found$objects[[file]] <- as.call(c(quote(list), as.list(parse(file, keep.source = FALSE))))
      }
    }
    for (name in uses$read) follow(name, home, "any")
    for (name in c(uses$called, if (looks_up) uses$strings)) follow(name, home, "function")
    if (any(uses$called %in% c("get", "get0", "mget"))) for (name in uses$strings) follow(name, home, "any")
  }
  visit <- function(value, from) {
    found$classes <- union(found$classes, oldClass(value))
    if (inherits(value, "standardGeneric")) {
      methods <- contents(environment(value)$.MTable)
      found$objects <- c(found$objects, structure(methods, names = paste(value@generic, names(methods))))
      visit(methods, from)
    } else if (is.function(value)) {
      if (!is.primitive(value)) visit_code(call("function", formals(value), body(value)), environment(value))
    } else if (is.language(value)) {
      visit_code(if (is.expression(value)) as.call(c(quote(`{`), as.list(value))) else value, from)
    } else if (is.environment(value)) {
      if (!is_users(value) || is_among(value, c(on_path, found$seen))) return()
      found$seen <- c(found$seen, value)
      visit(contents(value), from)
    } else if (is.list(value)) {
      lapply(unclass(value), function(item) if (!is.atomic(item)) visit(item, from))
    }
  }
  # S3 methods are reached through a class or a generic, and never by their own names.
  follow_methods <- function(home) {
    names <- sort(unique(c(ls(home), ls(globalenv()))), method = "radix")
    repeat {
      count <- length(found$objects)
      for (name in names[grepl(".", names, fixed = TRUE)]) {
        has_class <- any(endsWith(name, sprintf(".%s", found$classes)))
        if (has_class || any(startsWith(name, sprintf("%s.", found$generics)))) follow(name, home, "function")
      }
      if (length(found$objects) == count) break
    }
  }
  for (root in roots) {
    visit(root, globalenv())
    if (is.environment(environment(root)) && is_users(environment(root))) follow_methods(environment(root))
  }
  count <- length(found$objects)
  for (home in unique(found$lookups)) for (label in labels[nzchar(labels)]) follow(label, home, "function")
  for (name in scan_code(labels)$mentioned) follow(name, globalenv(), "function")
  for (own in found$mentions) for (name in own$names) follow(name, own$home, "function")
  # A variable in a formula is nearly always a column, whatever else has its name.
  hashed <- length(found$objects)
  for (own in found$mentions) for (name in own$names) follow(name, own$home, "any")
  found$objects <- found$objects[seq_len(hashed)]
  objects <- found$objects
  # A root is listed again if it calls itself.
  names(objects) <- make.unique(names(objects), sep = " ")
  is_named <- seq_along(objects) > count
  list(
    objects = objects[!is_named], named = objects[is_named], globals = found$globals, packages = found$packages,
    called = found$called
  )
}
