# grf's causal forest at its defaults, on one thread; with more than two arms, its multi-arm forest.
# Usage: Rscript grf.R FOLDER FEATURES
# FOLDER holds train.bin (features, arm, outcome) and test.bin (features), as rows of doubles.
arguments <- commandArgs(trailingOnly = TRUE)
features <- as.integer(arguments[2])
read_rows <- function(name, columns) {
  path <- file.path(arguments[1], name)
  matrix(readBin(path, "double", file.size(path) / 8), ncol = columns, byrow = TRUE)
}
train <- read_rows("train.bin", features + 2)
test <- read_rows("test.bin", features)
invisible(loadNamespace("grf"))

started <- proc.time()
x <- train[, seq_len(features), drop = FALSE]
arm <- train[, features + 1]
fit <- if (max(arm) > 1) grf::multi_arm_causal_forest else grf::causal_forest
forest <- fit(x, train[, features + 2], if (max(arm) > 1) factor(arm) else arm, num.threads = 1, seed = 0)
found <- predict(forest, test, estimate.variance = TRUE, num.threads = 1)
seconds <- sum((proc.time() - started)[c("user.self", "sys.self")])
writeBin(c(seconds, found$predictions, sqrt(found$variance.estimates)), file.path(arguments[1], "found.bin"))
