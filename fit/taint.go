package fit

// An Effect is what a taint does to a request that does not tolerate it.
type Effect string

// The effects. NoSchedule and NoExecute both make a node infeasible; the cluster never evicts a
// placement.
const (
	NoSchedule       Effect = "NoSchedule"
	NoExecute        Effect = "NoExecute"
	PreferNoSchedule Effect = "PreferNoSchedule" // only lowers a node's score
)

func (e Effect) isValid() bool {
	return e == "" || e == NoSchedule || e == NoExecute || e == PreferNoSchedule
}

// A Taint makes a node infeasible, or less preferred, for requests that do not tolerate it. Key and
// Effect are required.
type Taint struct {
	Key, Value string
	Effect     Effect
}

// A Toleration matches the taints with its Key, Value and Effect. An empty Key
// or Effect matches any, so Toleration{AnyValue: true} tolerates everything.
type Toleration struct {
	Key, Value string
	Effect     Effect
	AnyValue   bool // ignore Value, as Kubernetes' operator Exists does
}
