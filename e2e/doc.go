// Package e2e tests the example server from outside, on real Postgres and Redis.
package e2e
