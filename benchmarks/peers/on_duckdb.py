"""kWh by account, month and band, as one DuckDB query: on_duckdb READINGS."""

import json
import sys

import duckdb

from benchmarks.peers.job import BANDS

QUERY = """
    SELECT account, strftime(month, '%Y-%m'), $bands[hour + 1], sum(kwh)
    FROM (
        SELECT account, date_trunc('month', at_utc) AS month, hour(at_utc) AS hour, sum(value) AS kwh
        FROM (SELECT account, make_timestamp(epoch_us(start)) AS at_utc, value FROM query_table($path))
        GROUP BY ALL
    )
    GROUP BY ALL
"""

sums = duckdb.execute(QUERY, {"path": sys.argv[1], "bands": list(BANDS)}).fetchall()
print(json.dumps({"|".join(key): kwh for *key, kwh in sums}))
