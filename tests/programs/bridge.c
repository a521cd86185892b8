/* What BridgeStan would build, without STAN_THREADS, for: x ~ normal(shift, 1), with `shift` as data.
 * It aborts if two threads are ever inside it. */
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

const int bs_major_version = 2;
static atomic_int inside;

void *bs_model_construct(const char *json, unsigned seed, char **error) {
    const char *member = strstr(json, "\"shift\":");
    if (!member) return *error = strdup("variable does not exist; variable name=shift"), NULL;
    double *shift = malloc(sizeof *shift);
    *shift = atof(member + 8);
    return shift;
}
int bs_log_density_gradient(double *shift, bool propto, bool jacobian, const double *x, double *value, double *slope,
                            char **error) {
    if (inside++) abort();
    *slope = *shift - *x;
    for (volatile int wait = 0; wait < 2000; wait++) *value = -*slope * *slope / 2;
    return --inside;
}
int bs_log_density(double *shift, bool propto, bool jacobian, const double *x, double *value, char **error) {
    double slope;
    return bs_log_density_gradient(shift, propto, jacobian, x, value, &slope, error);
}
int bs_param_constrain(void *model, bool tp, bool gq, const double *x, double *out, void *rng, char **error) {
    return *out = *x, 0;
}
int bs_param_unconstrain(void *model, const double *x, double *out, char **error) { return *out = *x, 0; }
void bs_model_destruct(void *model) { free(model); }
void bs_free_error_msg(char *message) { free(message); }
const char *bs_model_info(void *model) { return "STAN_THREADS=false"; }
const char *bs_param_names(void *model, bool tp, bool gq) { return "x"; }
int bs_param_num(void *model, bool tp, bool gq) { return 1; }
int bs_param_unc_num(void *model) { return 1; }
void *bs_rng_construct(unsigned seed, char **error) { return malloc(1); }
void bs_rng_destruct(void *rng) { free(rng); }
int bs_set_print_callback(void *callback, char **error) { return 0; }
