-- On each line: the names, the parameters, and the body, in which $name is the name that was called.
-- A call's OVER goes to each aggregate of the body. Only a body that is one takes other clauses too.

-- Any type
if(test, a, b) AS CASE WHEN test THEN a ELSE b END

-- Numbers
ceiling(x) AS ceil(x)
mod(a, b) AS a % b
isfinite(x) AS abs(CAST(x AS DOUBLE)) < CAST('Infinity' AS DOUBLE)
isinf(x) AS abs(CAST(x AS DOUBLE)) = CAST('Infinity' AS DOUBLE)

-- Text
len(x) AS length(x)
lcase(x) AS lower(x)
ucase(x) AS upper(x)
unicode, ord(x) AS CASE WHEN x = '' THEN -1 ELSE ascii(x) END
strlen(x) AS octet_length(x)
prefix(x, part) AS starts_with(x, part)
suffix(x, part) AS ends_with(x, part)
editdist3(a, b) AS levenshtein(a, b)
mismatches(a, b) AS hamming(a, b)
regexp_split_to_array, str_split_regex(x, pattern) AS string_split_regex(x, pattern)
split, str_split(x, separator) AS string_split(x, separator)

-- Dates and times
millennium, century, decade, year, quarter, month, week, day, hour, minute(x) AS date_part('$name', x)
second, millisecond, microsecond, isoyear, isodow, yearweek, weekofyear, weekday(x) AS date_part('$name', x)
dayofweek, dayofmonth, dayofyear, era, epoch, julian(x) AS date_part('$name', x)
dayname(x) AS to_char(CAST(x AS TIMESTAMP), 'FMDay')
monthname(x) AS to_char(CAST(x AS TIMESTAMP), 'FMMonth')
last_day(x) AS CAST(date_trunc('month', x) + INTERVAL '1 month' AS DATE) - 1
days_in_month(x) AS date_part('day', CAST(date_trunc('month', x) + INTERVAL '1 month' AS DATE) - 1)
ago(span) AS now() - CAST(span AS INTERVAL)
date_add(x, span) AS x + span
datediff(unit, a, b) AS date_diff(unit, a, b)
datesub(unit, a, b) AS date_sub(unit, a, b)
age(x) AS age(current_date, x)
make_timestamp(y, m, d, h, i, s) AS make_date(y, m, d) + make_time(h, i, s)
to_years(n) AS CAST(n AS INT) * INTERVAL '1 year'
to_quarters(n) AS CAST(n AS INT) * INTERVAL '3 months'
to_months(n) AS CAST(n AS INT) * INTERVAL '1 month'
to_weeks(n) AS CAST(n AS INT) * INTERVAL '7 days'
to_days(n) AS CAST(n AS INT) * INTERVAL '1 day'
to_hours(n) AS CAST(n AS BIGINT) * INTERVAL '1 hour'
to_minutes(n) AS CAST(n AS BIGINT) * INTERVAL '1 minute'
to_seconds(n) AS CAST(n AS DOUBLE) * INTERVAL '1 second'

-- JSON
json(x) AS json_extract(x)
json_extract_path(x, path) AS json_extract(x, path)
json_extract_path_text(x, path) AS json_extract_string(x, path)

-- Aggregates
count_if, countif(test) AS sum(CAST(CAST(test AS BOOLEAN) AS INT))
every(test) AS bool_and(test)
variance(x) AS var_samp(x)
geomean, geometric_mean(x) AS exp(avg(ln(x)))
weighted_avg, wavg(x, weight) AS CAST(sum(x * weight) AS DOUBLE) / sum(CASE WHEN x IS NOT NULL THEN weight END)
argmax, max_by(x, key) AS arg_max(x, key)
argmin, min_by(x, key) AS arg_min(x, key)
quantile, quantile_disc(x, fraction) AS percentile_disc(x, fraction)
first, arbitrary(x) AS first_value(x)
last(x) AS last_value(x)
list(x) AS array_agg(x)
string_agg, listagg, group_concat(x) AS string_agg(CAST(x AS TEXT), ',')
listagg, group_concat(x, separator) AS string_agg(CAST(x AS TEXT), separator)
approx_count_distinct(x) AS approx_distinct(x)
