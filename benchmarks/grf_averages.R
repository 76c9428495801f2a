# grf's averages, and its scores and projection from given predictions. Usage: Rscript grf_averages.R FOLDER
folder <- commandArgs(trailingOnly = TRUE)[1]
x <- as.matrix(read.csv(file.path(folder, "x.csv")))
rows <- read.csv(file.path(folder, "rows.csv"))
save <- function(table, name) write.csv(table, file.path(folder, name), row.names = FALSE)
fit <- function(...) {
  grf::causal_forest(x, rows$y, rows$treated, sample.weights = rows$weight, num.threads = 1, seed = 0, ...)
}

averages <- function(forest) {
  t(sapply(c("all", "treated", "overlap"), function(target) grf::average_treatment_effect(forest, target)))
}
baseline <- rows$control + rows$propensity * rows$effect
save(rbind(averages(fit()), averages(fit(Y.hat = baseline, W.hat = rows$propensity))), "averages.csv")

given <- fit(Y.hat = baseline, W.hat = rows$propensity, num.trees = 50)
given$predictions <- matrix(rows$effect)
save(grf::get_scores(given, debiasing.weights = rows$debiasing), "scores.csv")
projection <- grf::best_linear_projection(given, x[, c("age", "sex")], debiasing.weights = rows$debiasing)
save(projection[, 1:2], "projection.csv")
