"""The grower that all participants run in step, on summed histograms. Boosting and AdaBoost use it."""
