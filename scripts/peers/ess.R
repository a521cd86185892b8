# Prints the least bulk ESS and the least tail ESS of the columns of a CSV file, which holds four chains one after another.
suppressMessages(library(posterior))
chains <- lapply(read.csv(commandArgs(TRUE)[1]), matrix, ncol = 4)
cat(min(sapply(chains, ess_bulk)), min(sapply(chains, ess_tail)), "\n")
