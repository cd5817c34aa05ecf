-- Each query follows what its physical plan must have, or after a `!` must not.

-- Join order: the filter is on the table that the query names last.
-- key_filters=[item
SELECT count(*), sum(a.qty) FROM sales a JOIN sales b ON a.item = b.item JOIN items i ON b.item = i.id WHERE i.id < 3 AND b.id < 4000;
-- key_filters=[day
SELECT count(*), sum(price), min(note) FROM sales, days WHERE day = d AND month = 7;
-- key_filters=[item, day]
SELECT count(*), sum(price) FROM sales, days, items WHERE day = d AND item = items.id AND d % 100 = 1 AND brand = 'b3';
-- Two keys of one table that must both equal a third.
-- HashJoinExec
SELECT count(*) FROM sales s, items i, days WHERE s.qty = i.id AND s.item = i.id AND d = i.id;
-- A condition that can fail, and the join that spares it.
-- HashJoinExec
SELECT count(*) FROM sales s JOIN (SELECT id FROM items WHERE id > 0) i ON s.item = i.id JOIN days ON s.day = d AND month / s.item >= 0;
-- A mark join's own column, below another join.
-- Mark
SELECT count(*) FROM days x JOIN (SELECT count(*) AS n FROM items a JOIN days b ON a.id = b.d WHERE (a.id, b.month) NOT IN (SELECT d, month FROM days WHERE d > 9) OR a.id >= 300) y ON x.d = y.n WHERE x.d IN (SELECT id FROM items WHERE id NOT IN (SELECT d FROM days WHERE month = x.month + 1));

-- Key filters, by kind of join and of key.
-- CollectKeysExec
SELECT count(*), sum(qty) FROM sales WHERE wide IN (SELECT id::BIGINT * 1000000007 FROM items WHERE brand = 'b1');
-- CollectKeysExec
SELECT count(*), count(s.id) FROM (SELECT d FROM days WHERE month = 2) x LEFT JOIN sales s ON s.day = x.d AND s.qty = 3;
-- !CollectKeysExec
SELECT count(*), count(x.d) FROM sales s LEFT JOIN (SELECT d FROM days WHERE month = 2) x ON s.day = x.d;
-- HashJoinExec
SELECT count(*) FROM sales WHERE NOT EXISTS (SELECT 1 FROM days WHERE d = day AND month > 2);
-- HashJoinExec
SELECT count(*) FROM (SELECT d FROM days WHERE d < 0 OR month = 1) x WHERE d NOT IN (SELECT day FROM sales);
-- CollectKeysExec
SELECT count(*), count(day) FROM sales JOIN (SELECT nullif(d, 5) AS k FROM days WHERE d < 9) x ON day IS NOT DISTINCT FROM k;
-- CollectKeysExec
SELECT count(*) FROM sales JOIN (SELECT d FROM days WHERE month % 13 = 14) x ON day = d;
-- HashJoinExec
SELECT count(*), sum(qty) FROM sales JOIN (SELECT 'n' || id::TEXT AS k FROM items WHERE id BETWEEN 20 AND 29) x ON note = k;
-- key_filters=[item
SELECT id, n FROM items JOIN (SELECT item, count(*) AS n FROM sales GROUP BY item) g ON id = item WHERE brand = 'b2' AND id < 90;
-- !key_filters=[item
SELECT id, r FROM items JOIN (SELECT item, 1000 / count(*) AS r FROM sales GROUP BY item) g ON id = item WHERE brand = 'b2' AND id < 90;
-- !key_filters=[item
SELECT count(*) FROM items JOIN (SELECT item FROM sales ORDER BY id LIMIT 5000) x ON id = item WHERE brand = 'b2';
-- !key_filters=[item
SELECT sum(r) FROM items JOIN (SELECT item, row_number() OVER (ORDER BY id) AS r FROM sales) x ON id = item WHERE brand = 'b2';
-- key_filters=[qty
SELECT count(*) FROM days JOIN (SELECT day AS k FROM sales UNION ALL SELECT qty FROM sales) u ON d = k WHERE d < 4;

-- Blocks that are skipped, and those beside them.
-- SealedScanExec
SELECT count(*), sum(price), max(note) FROM sales WHERE id BETWEEN 8191 AND 8192 OR id = 40000 OR id > 99998;
-- SealedScanExec
SELECT count(*), sum(id) FROM sales WHERE day IS NULL;
-- SealedScanExec
SELECT count(*), sum(id), sum(price) FROM sales WHERE day >= 364 AND price < 3.25;
-- SealedScanExec
SELECT count(*), sum(id) FROM sales WHERE note > 'n98';
-- TopK
SELECT day, id FROM sales ORDER BY day DESC NULLS LAST, id LIMIT 3;
-- TopK
SELECT day, id FROM sales ORDER BY day DESC NULLS FIRST, id DESC LIMIT 3;

-- Aggregates below a join that repeats and drops their states, and below grouping sets.
-- gby=[item@
SELECT brand, count(*), count(day), sum(price), avg(qty), min(note) FROM sales JOIN items ON item = items.id GROUP BY brand;
-- gby=[qty@
SELECT d, count(*), sum(price * 2 - price) FROM sales JOIN days ON qty = month WHERE d < 45 AND d % 5 > qty GROUP BY d;
-- !gby=[item@
SELECT brand, sum(1000 / item) FROM sales JOIN items ON item = items.id WHERE brand <> 'b0' GROUP BY brand;
-- GroupingSetsExec
SELECT brand, qty, grouping(brand, qty), count(*), avg(price) FROM sales JOIN items ON item = items.id GROUP BY CUBE (brand, qty);
-- GroupingSetsExec
SELECT qty, count(*), sum(price) FROM sales WHERE id % 2 = 5 GROUP BY GROUPING SETS ((qty), (), ());

-- Subplans that are computed once, and those that only look alike.
-- SharedScanExec
WITH g AS (SELECT item, sum(price) AS total FROM sales GROUP BY item) SELECT count(*) FROM g a JOIN g b ON a.item = b.item + 1 WHERE a.total > b.total;
-- SharedScanExec
WITH g AS (SELECT day, count(*) AS n FROM sales GROUP BY day) SELECT day, n FROM g WHERE n * 2 > (SELECT max(n + coalesce(day, 0)) FROM g);
-- !SharedScanExec
SELECT (SELECT count(*) FROM generate_series(1, 3)) AS a UNION ALL SELECT (SELECT count(*) FROM generate_series(1, 4)) + 0 AS a;
-- SealedScanExec
SELECT (SELECT d FROM days WHERE d = 3) + qty FROM sales WHERE id = (SELECT d FROM days WHERE d = 3) OR id = 1 + (SELECT d FROM days WHERE d = 3);
