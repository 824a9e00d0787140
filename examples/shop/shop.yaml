# Keeps the CSV files of ./data in a SQLite database. Edit a file, and the next run merges it in.
apiVersion: tidemill/v1
kind: Source
metadata: { name: shop-files }
spec: { url: data }
---
apiVersion: tidemill/v1
kind: Destination
metadata: { name: warehouse }
spec: { url: "sqlite:warehouse.db" }
---
apiVersion: tidemill/v1
kind: Pipeline
metadata: { name: shop }
spec:
  schedule: { every: 1m }
  source:
    ref: shop-files
    streams:
      - { name: customers.csv }
      - { name: orders.csv, sync: incremental, key: [id] }
  destination: { ref: warehouse }
