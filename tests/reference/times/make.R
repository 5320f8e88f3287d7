# Writes rows.csv and figures.txt. Run it in this folder: Rscript make.R
library(survival)
set.seed(1)

# Whole weeks, so that events, censoring and entries tie. x2 changes once for most people.
n <- 500
x1 <- round(rnorm(n), 2); before <- rbinom(n, 1, 0.4); after <- rbinom(n, 1, 0.6)
entered <- ifelse(runif(n) < 0.5, 0, sample(1:10, n, TRUE))
ill <- rexp(n, 0.03 * exp(0.7 * x1 + 0.5 * before)); dead <- rexp(n, 0.03 * exp(-0.3 * x1 + 0.6 * before))
lost <- runif(n, 5, 50)
people <- data.frame(
  id = 1:n, part = c("fit", "new"), x1, x2 = before, entered, weeks = entered + ceiling(pmin(ill, dead, lost)),
  status = ifelse(lost < pmin(ill, dead), 0, ifelse(ill < dead, 1, 2)))
change <- entered + sample(2:12, n, TRUE)
split <- change < people$weeks
rows <- rbind(
  cbind(people, form = "whole"),
  cbind(transform(people, weeks = ifelse(split, change, weeks), status = ifelse(split, 0, status)), form = "split"),
  cbind(transform(people, entered = change, x2 = after)[split, ], form = "split"))
write.csv(rows, "rows.csv", row.names = FALSE, quote = FALSE)

at <- 20
say <- function(case, name, values) cat(case, name, format(values, digits = 12), "\n", file = out)
out <- file("figures.txt", "w")
for (case in c("competing", "entry", "entry+competing", "split", "split+competing")) {
  d <- rows[rows$form == if (grepl("split", case)) "split" else "whole", ]
  if (case == "competing") d$entered <- 0
  causes <- grepl("competing", case)
  if (!causes) d$status[d$status == 2] <- 0
  d$state <- factor(d$status, if (causes) 0:2 else 0:1)
  fit <- d[d$part == "fit", ]; new <- d[d$part == "new", ]

  ours <- coxph(Surv(entered, weeks, status == 1) ~ x1 + x2, fit)
  other <- if (causes) coxph(Surv(entered, weeks, status == 2) ~ x1 + x2, fit)
  say(case, "coefficients", c(coef(ours), coef(other)))
  # A multi-state coxph has only Breslow's rule for ties. So this takes each cause's Efron hazard, and joins them as
  # its survfit does: by the exponential of the matrix of transitions at each time.
  risks <- function(patients, from = 0) {
    gains <- function(model) apply(summary(survfit(model, newdata = patients), times = from:at)$cumhaz, 2, diff)
    a <- gains(ours); b <- if (causes) gains(other) else 0 * a
    sapply(seq_len(nrow(patients)), function(i) {
      steps <- lapply(seq_len(nrow(a)), function(k) Matrix::expm(rbind(c(-a[k, i] - b[k, i], a[k, i], b[k, i]), 0, 0)))
      Reduce(`%*%`, steps)[1, 2]
    })
  }
  say(case, "risks", risks(new[1:4, ]))
  say(case, "risks_from_5", risks(new[1:4, ], from = 5))

  # Validation: each person's risk is from time zero, at the values of their first row.
  first <- new[!duplicated(new$id), ]
  risk <- risks(first)[match(new$id, first$id)]
  eta <- predict(ours, new)
  seen <- survfit(Surv(entered, weeks, state) ~ 1, new, id = id)
  by <- summary(seen, times = at)
  say(case, "observed", c(by$pstate[2], by$std.err[2]))
  ends <- ifelse(new$status == 2, 1e6, new$weeks)
  ranked <- concordance(Surv(new$entered, ends, new$status == 1) ~ if (causes) risk else eta, reverse = TRUE, cluster = new$id)
  say(case, "concordance", c(ranked$concordance, sqrt(ranked$var)))
  slope <- coxph(Surv(entered, weeks, status == 1) ~ eta, new, cluster = id)
  say(case, "slope", c(coef(slope), sqrt(vcov(slope))))

  # Each ending up to `at` shares survfit's step at its time, and those still followed share the rest.
  free <- function(t) sapply(t, function(each) c(1, seen$pstate[, 1])[findInterval(each, seen$time) + 1])
  ended <- new$status > 0 & new$weeks <= at
  followed <- !ended & new$entered < at & new$weeks >= at
  weight <- ifelse(ended, free(new$weeks - 0.5) / sapply(new$weeks, function(t) sum(new$entered < t & new$weeks >= t)), 0)
  weight[followed] <- free(at) / sum(followed)
  if (case == "competing") stopifnot(all.equal(weight, as.vector(rttright(Surv(weeks, state) ~ 1, new, times = at)) / nrow(new)))
  had <- ended & new$status == 1
  say(case, "brier", sum(weight * (had - risk)^2))
  say(case, "net_benefit", sum((weight * ifelse(had, 1, -0.3 / 0.7))[risk >= 0.3]))
  say(case, "sensitivity", weighted.mean(risk[had] >= 0.3, weight[had]))
}
close(out)
