package scope

// PartitionIgnored is a context key. Its value is true in a partitioned loader's
// fetch, until something there asks for the partition.
type PartitionIgnored struct{}
