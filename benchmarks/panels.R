# Time fixest on every subset of the x columns beside the effects of the g columns. Prints the seconds, then the least AICs.
# Usage: Rscript panels.R FILE
d <- read.csv(commandArgs(trailingOnly = TRUE)[1], stringsAsFactors = TRUE)
if (!suppressMessages(require("fixest", quietly = TRUE))) quit(status = 3)
setFixest_nthreads(0)
setFixest_notes(FALSE)

terms <- paste(grep("^x", names(d), value = TRUE), collapse = ", ")
effects <- paste(grep("^g", names(d), value = TRUE), collapse = " + ")
formula <- as.formula(sprintf("y ~ mvsw(%s) | %s", terms, effects))
# By default fixest drops the levels of one row, and its k leaves out the scale.
work <- function() sapply(as.list(feols(formula, d, vcov = "iid", fixef.rm = "none")), AIC) + 2
seconds <- system.time(aic <- work())[["elapsed"]]
cat(paste("fixest", packageVersion("fixest")), seconds, sprintf("%.8f", head(sort(aic), 10)), sep = "\n")
