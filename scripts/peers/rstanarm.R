# rstanarm with its defaults, and lme4, on each CASE.csv, whose CASE.json has its formula and family.
# Prints the case, the least ESS per CPU-second, and lme4's CPU-seconds. usage: Rscript rstanarm.R FOLDER CASE...
suppressMessages({
  library(rstanarm)
  library(lme4)
  library(posterior)
})
args <- commandArgs(TRUE)
cpu <- function(work) sum(system.time(suppressMessages(suppressWarnings(work)))[1:2])
for (case in args[-1]) {
  spec <- jsonlite::read_json(file.path(args[1], paste0(case, ".json")))
  d <- read.csv(file.path(args[1], paste0(case, ".csv")))
  f <- as.formula(sub("(\\w+) \\| trials\\((\\w+)\\)", "cbind(\\1, \\2 - \\1)", spec$formula))
  family <- switch(
    spec$family, gaussian = gaussian(), poisson = poisson(), `negative-binomial` = neg_binomial_2(), binomial()
  )
  seconds <- cpu(fit <- stan_glmer(f, d, family = family, refresh = 0, seed = 1, cores = 1))
  draws <- as.array(fit)
  ess <- summarise_draws(draws[, , !startsWith(dimnames(draws)[[3]], "b["), drop = FALSE], ess_bulk, ess_tail)
  ml <- function() switch(spec$family, gaussian = lmer(f, d), `negative-binomial` = glmer.nb(f, d), glmer(f, d, family))
  cpu(ml())
  cat(sprintf("%s %.1f %.4f\n", case, min(ess$ess_bulk, ess$ess_tail) / seconds, cpu(for (turn in 1:5) ml()) / 5))
}
