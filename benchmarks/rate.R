# grf's Qini and AUTOC. Usage: Rscript rate.R FILE BOOTSTRAPS. FILE is a CSV of effect, first, second, weight and cluster.
# Prints a line for each: the estimates for first, second and their difference, then the standard errors.
rows <- read.csv(commandArgs(trailingOnly = TRUE)[1])
set.seed(0)
for (target in c("QINI", "AUTOC")) {
  found <- grf::rank_average_treatment_effect.fit(
    rows$effect, rows[c("first", "second")], target,
    R = as.integer(commandArgs(trailingOnly = TRUE)[2]), sample.weights = rows$weight, clusters = rows$cluster
  )
  cat(format(c(found$estimate, found$std.err), digits = 15), "\n")
}
