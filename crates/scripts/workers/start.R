# The worker's functions see base R before the user's globals, and are not among those.
local({
  worker <- new.env(parent = .BaseNamespaceEnv)
  for (file in c("reach.R", "digest.R", "answers.R", "worker.R")) {
    sys.source(file.path(Sys.getenv("SIMNUTS_WORKER"), file), worker, keep.source = FALSE, toplevel.env = baseenv())
  }
  worker$serve
})()
