package devices

// The constants that the external tests use.
const (
	HAMiNodeAnnotation = hamiNodeAnnotation
	HAMiPodAnnotation  = hamiPodAnnotation
	HAMiMemory         = hamiMemory
	HAMiCores          = hamiCores
	HAMiPercent        = hamiPercent
	Mebibyte           = mebibyte
	KAIGroupLabel      = kaiGroupLabel
	KAICardAnnotation  = kaiCardAnnotation
	CardMemoryLabel    = cardMemoryLabel
	KAIFraction        = kaiFraction
	KAIMemory          = kaiMemory
	KAICardCount       = kaiCardCount
)
