"""The final stage: a Bayesian R-learner that corrects a blend of bags and gives its intervals."""
