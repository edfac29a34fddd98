# Time forecast's auto.arima, exhaustive and exact. Prints the seconds, then p, q, P, Q and llf of its winner.
# Usage: Rscript series.R FILE d D PERIOD
arguments <- commandArgs(trailingOnly = TRUE)
if (!suppressMessages(require(forecast, quietly = TRUE))) quit(status = 3)
numbers <- as.integer(arguments[-1])
y <- ts(read.csv(arguments[1])$value, frequency = numbers[3])
work <- function() auto.arima(y, d = numbers[1], D = numbers[2], max.order = 5, ic = "aic", stepwise = FALSE,
                              approximation = FALSE, allowdrift = FALSE)
seconds <- system.time(best <- work())[["elapsed"]]
if (seconds < 2) seconds <- min(seconds, replicate(3, system.time(work())[["elapsed"]]))
cat(paste("forecast", packageVersion("forecast")), seconds, best$arma[1:4], sprintf("%.6f", best$loglik), sep = "\n")
