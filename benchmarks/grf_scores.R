# The doubly robust scores of grf's default causal forest, which are what policytree is given, and its
# effects for test rows. Usage: Rscript grf_scores.R FOLDER, which holds train.csv and test.csv.
folder <- commandArgs(trailingOnly = TRUE)[1]
train <- as.matrix(read.csv(file.path(folder, "train.csv"), header = FALSE))
test <- as.matrix(read.csv(file.path(folder, "test.csv"), header = FALSE))
features <- ncol(test)
x <- train[, seq_len(features), drop = FALSE]
forest <- grf::causal_forest(x, train[, features + 2], train[, features + 1], num.threads = 1, seed = 0)
effects <- predict(forest, test, num.threads = 1)$predictions
writeBin(c(grf::get_scores(forest), effects), file.path(folder, "found.bin"))
