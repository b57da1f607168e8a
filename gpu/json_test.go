package gpu_test

import (
	"encoding/json/v2"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/snug/snug/gpu"
)

func roundTrip[T any](t testing.TB, value T) (decoded T) {
	data, err := json.Marshal(value)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &decoded), "%s", data)
	return decoded
}

func TestDecodedDevicesMakeTheSameChoices(t *testing.T) {
	forAll(t, 200, func(rng *rand.Rand) bool {
		devices := randomDevices(rng)
		var original, decoded gpu.State
		require.NoError(t, original.Configure(devices))
		require.NoError(t, decoded.Configure(roundTrip(t, devices)))
		for range 10 {
			r := randomRequest(rng, devices.Count)
			g := original.Force(&r)
			require.Equal(t, g, decoded.Force(&r))
			g, _ = original.Take(&r, g)
			taken, _ := decoded.Take(&r, roundTrip(t, g))
			require.Equal(t, g, taken)
		}
		return true
	})
}

func TestInstancesOnSeveralCardsSurviveJSON(t *testing.T) {
	s := newA100State(3, gpu.MIGOptions{Repartition: true})
	g := chooseAndTake(s, gpu.Request{Profiles: []string{"7g.40gb", "4g.20gb", "4g.20gb", "1g.5gb+me"}}).WithNUMANodes(0b11)
	require.Equal(t, 3, g.Devices.Len())
	assert.Equal(t, g, roundTrip(t, g))
}

func TestInvalidGrantJSONIsRejected(t *testing.T) {
	for text, expected := range map[string]string{
		`{"Devices":1,"Share":1000}`:                   "Share: got 1000",
		`{"Devices":1,"Amount":1}`:                     "Amount: got 1",
		`{"Devices":1,"Slices":1,"Memory":1}`:          "either MIG instances or one kind of share",
		`{"Devices":1,"OtherSlices":[1]}`:              "length of OtherSlices",
		`{"Devices":3,"Slices":1,"CardSlices":8}`:      "slices of device 1",
		`{"Devices":1,"Slices":16,"CardSlices":4}`:     "slices of device 0",
		`{"CardSlices":8}`:                             "Devices",
		`{"Devices":1,"Exclusive":1}`:                  "Exclusive",
		`{"NUMANodes":256}`:                            "NUMANodes",
		`{"NUMANodes":1,"UnknownNUMANodes":true}`:      "UnknownNUMANodes",
		`{"Devices":3,"Slices":1,"OtherSlices":[256]}`: "OtherSlices[0]",
	} {
		assert.ErrorContains(t, json.Unmarshal([]byte(text), new(gpu.Grant)), expected, text)
	}
}

func FuzzJSON(f *testing.F) {
	type document struct {
		Devices gpu.Devices
		Request gpu.Request
		Grant   gpu.Grant
	}
	for seed := range uint64(12) {
		rng := rand.New(rand.NewPCG(seed, 0))
		d := document{Devices: randomDevices(rng)}
		d.Request = randomRequest(rng, d.Devices.Count)
		d.Grant = stateWith(d.Devices, allDevices(d.Devices.Count)).Force(&d.Request)
		f.Add(must(json.Marshal(d)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var d document
		var s gpu.State
		if json.Unmarshal(data, &d) != nil || s.Configure(d.Devices) != nil || d.Request.Validate() != nil {
			return
		}
		require.Equal(t, d.Grant, roundTrip(t, d.Grant))
		require.Equal(t, must(json.Marshal(d)), must(json.Marshal(roundTrip(t, d))))
		empty := s
		s.Allows(&d.Request, d.Grant)
		if g, err := s.Take(&d.Request, d.Grant); err == nil {
			s.Release(g)
		}
		require.Equal(t, empty, s)
	})
}
