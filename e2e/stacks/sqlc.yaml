version: "2"
sql:
  - engine: postgresql
    schema: schema.sql
    queries: query.sql
    gen:
      go:
        out: pgxgen
        sql_package: pgx/v5
  - engine: postgresql
    schema: schema.sql
    queries: query.sql
    gen:
      go:
        out: sqlgen
        emit_result_struct_pointers: true
