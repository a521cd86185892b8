# Prints the CPU seconds of a study, without R's start, and the mean of its first result.
# usage: Rscript time.R bare|simdesign GENERATOR METHOD REPLICATES
arguments <- commandArgs(trailingOnly = TRUE)
source(file.path(dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))), "studies.R"))
generate <- get(arguments[[2]])
analyse <- get(arguments[[3]])
replicates <- as.integer(arguments[[4]])
if (arguments[[3]] == "covers") invisible(loadNamespace("rstanarm"))
result <- NA
if (arguments[[1]] == "bare") {
  time <- system.time(for (replicate in seq_len(replicates)) analyse(generate(100)$data))
} else {
  suppressMessages(library(SimDesign))
  time <- system.time(result <- runSimulation(
    createDesign(n = 100), replicates, function(condition, fixed_objects) generate(condition$n)$data,
    function(condition, dat, fixed_objects) analyse(dat),
    function(condition, results, fixed_objects) colMeans(results),
    verbose = FALSE, save = FALSE
  )[[2]])
}
cat(sum(time[1:2]), result, "\n")
