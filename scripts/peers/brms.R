# Prints brms's least bulk ESS per CPU-second on three of the trial's models, with the authors' settings.
# Warm-up counts and compiling does not. usage: Rscript brms.R patients.csv
suppressMessages({ library(brms); library(posterior) })
# Debian keeps Boost's headers outside R's library.
if (!nzchar(system.file("include", package = "BH"))) rstan::rstan_options(boost_lib = "/usr/include")
patients <- read.csv(commandArgs(TRUE)[1])

report <- function(formula, family, priors, adapt_delta) {
  outcome <- all.vars(formula)[1]
  rows <- patients[!is.na(patients[[outcome]]), ]
  compiled <- suppressMessages(brm(formula, rows, family, priors, chains = 0))
  data <- standata(compiled)
  fit <- rstan::sampling(compiled$fit@stanmodel, data, chains = 4, seed = 1, refresh = 0, control = list(adapt_delta = adapt_delta))
  summary <- summarise_draws(as_draws_array(as.array(fit)), ess_bulk)
  reported <- grepl("^(b\\[|b_Intercept|sigma|nu|sds_)", summary$variable)
  cat(outcome, min(summary$ess_bulk[reported]) / sum(rstan::get_elapsed_time(fit)), "\n")
}

set <- function(class, prior) set_prior(prior, class = class)
report(co2_peak ~ s(co2_baseline, k = 20) + hfno + osa + crt, student(),
       set("b", "normal(0, 25)") + set("Intercept", sprintf("normal(%f, 25)", mean(patients$co2_peak, na.rm = TRUE))) +
         set("sigma", "student_t(3, 0, 10)") + set("sds", "student_t(3, 0, 10)"), 0.99)
report(comfort ~ hfno + osa + crt, cumulative(), set("b", "normal(0, 10)") + set("Intercept", "normal(0, 10)"), 0.9)
report(minor_event ~ hfno + osa + crt, bernoulli(), set("b", "normal(0, 10)") + set("Intercept", "student_t(3, 0, 10)"), 0.9)
