# The worker's functions see base R before the user's globals, and are not among those.
local({
  compiler_level <- compiler::enableJIT(0L)
  worker <- new.env(parent = .BaseNamespaceEnv)
  for (file in c("reach.R", "digest.R", "answers.R", "worker.R")) {
    eval(parse(file.path(Sys.getenv("SIMNUTS_WORKER"), file), keep.source = FALSE), worker)
  }
  worker$serve(compiler_level)
})
