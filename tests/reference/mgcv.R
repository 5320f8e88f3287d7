# Cubic B-splines with three interior knots at quantiles of the distinct values, and a penalty on the
# integrated squared second derivative. The knots beyond the ends change neither the span nor the penalty.
suppressMessages(library(mgcv))

fit <- function(rows, outcome, linear, smooth) {
  knots <- lapply(rows[smooth], function(z) {
    inner <- quantile(unique(z), 0:4 / 4, names = FALSE)
    step <- diff(range(z)) / 4
    c(min(z) - step * 3:1, inner, max(z) + step * 1:3)
  })
  terms <- c(linear, sprintf('s(%s, bs = "bs", k = 7, m = c(3, 2))', smooth))
  model <- gam(reformulate(terms, outcome), data = rows, knots = knots, method = "REML")
  numbers <- function(x) paste(sprintf('"%s": %.10g', linear, x[linear]), collapse = ", ")
  sprintf('{"edf": %.6f,\n  "coefficients": {%s},\n  "errors": {%s}}',
          sum(model$edf), numbers(coef(model)), numbers(sqrt(diag(vcov(model)))))
}

houses <- subset(read.csv("../../transsmap/samples/houses/rows.csv"), site == "North_Ames")
clinics <- subset(read.csv("../../transsmap/samples/clinics/rows.csv"), site == "MN" & !is.na(depth_visit5))
fits <- c(
  simulated = fit(read.csv("basic/source1.csv"), "y", paste0("x", 1:6), paste0("z", 1:3)),
  houses = fit(houses, "log(sale_price)", c("total_bsmt_sf", "garage_cars", "fireplaces"),
               c("gr_liv_area", "year_built", "lot_area")),
  clinics = fit(clinics, "depth_visit5", c("bleeding_base", "plaque_base"), c("depth_base", "age"))
)
writeLines(sprintf("{\n%s\n}", paste(sprintf(' "%s": %s', names(fits), fits), collapse = ",\n")), "mgcv.json")
