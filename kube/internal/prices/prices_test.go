package prices

import (
	"bytes"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

var inputFormats = map[string]string{
	"YAML":             "# hourly\nm5.xlarge: 0.192\nStandard_D4: 32 # on demand\n",
	"YAML heading":     "prices:\n  m5.xlarge: $0.192\n  Standard_D4: '32'\n",
	"JSON":             `{"m5.xlarge": 0.192, "Standard_D4": 3.2e1}`,
	"JSON heading":     `{"prices":{"m5.xlarge":0.192,"Standard_D4":32}}`,
	"CSV":              "m5.xlarge,0.192\nStandard_D4,32",
	"title, header":    "Prices, March\n\ninstance type,price\nm5.xlarge, 0.192\n,\n\"Standard_D4\",\"$32.00\"\n",
	"dated title":      "Exported: 2026-03-02\ntype,price\nm5.xlarge,0.192\nStandard_D4,32\n",
	"semicolons":       "\ufeffsep=;\r\ntype;price\r\nm5.xlarge;0,192 €\r\nStandard_D4;32\r\n",
	"tabs":             "m5.xlarge\t0.192\t\nStandard_D4\t32\t\n",
	"spaces":           "TYPE         PRICE\nm5.xlarge    0.192\nStandard_D4  32\n",
	"Markdown":         "| type | price |\n|---|---|\n| m5.xlarge | 0.192 |\n| Standard_D4 | 32 |\n",
	"closing comment":  "m5.xlarge;0.192\nStandard_D4;32\n# that is all, folks\n",
	"more columns":     "Price/hour,vCPUs,Instance Type\n0.192,4,m5.xlarge\n32,4,Standard_D4\n",
	"total row":        "type,price\nm5.xlarge,0.192\nStandard_D4,32\nTotal,32.192\n",
	"total, no header": "m5.xlarge,0.192\nStandard_D4,32\nTOTAL,32.192\n",
	"pasted":           "```yaml\nm5.xlarge: 0.192\nStandard_D4: 32\n```\n",
	"repeated":         "m5.xlarge,0.192\rStandard_D4,32\rM5.XLARGE,0.192\r",
}

func TestAllInputFormatsDecodeEqually(t *testing.T) {
	for name, text := range inputFormats {
		utf16Text, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.TrimPrefix(text, "\ufeff"))
		require.NoError(t, err)
		for _, text := range []string{text, utf16Text} {
			list, err := Options{}.Read(strings.NewReader(text))
			assert.NoError(t, err, name)
			assert.Equal(t, []Offer{{InstanceType: "Standard_D4", Price: 32}, {InstanceType: "m5.xlarge", Price: 0.192}}, list.Offers(), name)
		}
	}
}

func TestOfIgnoresCase(t *testing.T) {
	price, ok := List{"standard_d4": {{Price: 32}}}.Of("Standard_D4", "spot")
	assert.True(t, ok)
	assert.Equal(t, 32.0, price)
}

func TestPricesMayDifferByCapacityType(t *testing.T) {
	for _, text := range []string{
		"instance_type,capacity_type,price\nc6,ON_DEMAND,0.34\nc6,spot,0.12\n",
		"instance_type,on_demand,spot_price\nc6,0.34,0.12\n",
		"type;Spot price (USD/h);Hourly price\nc6;0,12;0,34\n",
		"c6:\n  on-demand: 0.34\n  spot: 0.12\n",
		"c6: {price: 0.34, spot: 0.12}\n",
		`{"prices": {"c6": {"Regular": 0.34, "Spot": 0.12}}}`,
	} {
		list, err := Options{}.Read(strings.NewReader(text))
		require.NoError(t, err, text)
		for capacityType, expected := range map[string]float64{"": 0.34, "on-demand": 0.34, "SPOT": 0.12} {
			price, _ := list.Of("c6", capacityType)
			assert.Equal(t, expected, price, text)
		}
	}
}

var catalogs = []string{
	"type,vCPUs,Memory (GiB),GPUs,arch,price\ng5,4,16,1,x86_64,1.5\n",
	"Instance Type;Cores;RAM;gpu;Architecture;Cost\r\ng5;4;16 GiB;1;amd64;1,5\r\n",
	"TYPE  CPU  MEMORY  GPUS  ARCH  PRICE\ng5  4  16Gi  1  amd64  1.5\n",
	"g5: {cpu: 4000m, memory: 16384Mi, gpus: 1, arch: amd64, price: 1.5}\n",
}

func TestReadCatalogParsesSizes(t *testing.T) {
	for _, text := range catalogs {
		list, err := Options{}.ReadCatalog(strings.NewReader(text))
		require.NoError(t, err, text)
		assert.Equal(t, []Offer{{"g5", "", 1.5, Size{MilliCPU: 4000, Memory: 16 << 30, GPUs: 1, Arch: "amd64"}, nil}}, list.Offers(), text)
	}
	for text, expected := range map[string]string{
		"g5,1\n":                                                      `line 1: "g5": cpu or memory is missing`,
		"type,cpu,memory,price\ng5,many,1,1\n":                        `line 2: "g5": cpu is "many"`,
		"type,cpu,memory,price\ng5,4,9999999,1\n":                     `memory is "9999999"`,
		"type;cpu;memory;price\ng5;4;1,024;1\n":                       `memory is "1,024"`,
		"type,cpu,memory,gpus,price\ng5,4,1,-1,1\n":                   `gpus is "-1"`,
		"type,cpu,memory,lifecycle,price\ng5,4,1,,1\ng5,8,1,spot,1\n": "two different sizes",
		"g5: {cpu: 4, memroy: 1, price: 1}\n":                         `line 1: the key "memroy" is`,
	} {
		_, err := Options{}.ReadCatalog(strings.NewReader(text))
		assert.ErrorContains(t, err, expected)
	}
}

func TestSpotPriceDoesNotApplyToOnDemandNodes(t *testing.T) {
	list, err := Options{}.Read(strings.NewReader("type,spot_price\nc6,0.12\n"))
	require.NoError(t, err)
	_, ok := list.Of("c6", OnDemand)
	assert.False(t, ok)
}

// skyPilotCatalog has the columns of SkyPilot's catalog, with a row for each zone. The price
// of g2-standard-4 omits its GPU.
const skyPilotCatalog = `InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,GpuInfo,Price,SpotPrice,Region,AvailabilityZone,Arch
g,A10G,1.0,4.0,16.0,"{'Gpus': [{'Name': 'A10G', 'Count': 1}]}",1.0,0.3,east,east-a,x86_64
g,A10G,1.0,4.0,16.0,"{'Gpus': [{'Name': 'A10G', 'Count': 1}]}",1.0,0.4,east,east-b,x86_64
g,A10G,1.0,4.0,16.0,,1.2,0.5,west,west-a,x86_64
inf,Inferentia,1.0,4.0,8.0,,0.2,,east,east-a,x86_64
slice,L4,0.125,2.0,8.0,,0.1,0.00,east,east-a,x86_64
unsold,,,2.0,8.0,,,,east,east-a,arm64
g2-standard-4,,,4.0,16.0,,0.15,0.05,east,east-a,x86_64
,T4,1,,,,0.35,0.1,east,east-a,
`

func TestRegionSelectsRows(t *testing.T) {
	list, err := Options{Region: "EAST"}.ReadCatalog(strings.NewReader(skyPilotCatalog))
	require.NoError(t, err)
	gpuSize := Size{MilliCPU: 4000, Memory: 16 << 30, GPUs: 1, GPUResource: "nvidia.com/gpu", Arch: "amd64"}
	assert.Equal(t, []Offer{
		{"g", OnDemand, 1, gpuSize, []string{"east-a", "east-b"}},
		{"g", spot, 0.4, gpuSize, []string{"east-a", "east-b"}},
		{"inf", OnDemand, 0.2, Size{MilliCPU: 4000, Memory: 8 << 30, GPUs: 1, GPUResource: "aws.amazon.com/neuron", Arch: "amd64"}, []string{"east-a"}},
		{"slice", OnDemand, 0.1, Size{MilliCPU: 2000, Memory: 8 << 30, Arch: "amd64"}, []string{"east-a"}},
	}, list.Offers())

	_, err = Options{}.Read(strings.NewReader(skyPilotCatalog))
	assert.ErrorIs(t, err, ErrRegionRequired)
	assert.ErrorContains(t, err, `["east" "west"]`)
	_, err = Options{Region: "north"}.Read(strings.NewReader(skyPilotCatalog))
	assert.ErrorContains(t, err, `no prices for the region "north"`)
}

func TestReadCatalogParsesVantageExport(t *testing.T) {
	list, err := Options{}.ReadCatalog(strings.NewReader(`Name,API Name,Instance Memory,vCPUs,On Demand,Linux Reserved cost,Linux Spot Minimum cost,Windows On Demand cost
T3 Small,t3.small,2.0 GiB,2 vCPUs for a 4h 48m burst,$0.0208 hourly,$0.0130 hourly,$0.0060 hourly,$0.0392 hourly
U Metal,u.metal,6144.0 GiB,448 vCPUs,$54.6000 hourly,unavailable,unavailable,unavailable
`))
	require.NoError(t, err)
	small := Size{MilliCPU: 2000, Memory: 2 << 30}
	assert.Equal(t, []Offer{
		{"t3.small", OnDemand, 0.0208, small, nil},
		{"t3.small", spot, 0.006, small, nil},
		{"u.metal", OnDemand, 54.6, Size{MilliCPU: 448_000, Memory: 6144 << 30}, nil},
	}, list.Offers())
}

func FuzzReadCatalog(f *testing.F) {
	for _, text := range append(catalogs, skyPilotCatalog) {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if list, err := (Options{}).ReadCatalog(bytes.NewReader(data)); err == nil {
			for _, o := range list.Offers() {
				require.Positive(t, o.Size.MilliCPU)
				require.Positive(t, o.Size.Memory)
			}
		}
	})
}

func TestErrorsReportLine(t *testing.T) {
	for text, expected := range map[string]string{
		"":                                "no prices",
		"type,price\n":                    "no prices",
		"a,1\nb,free\n":                   `line 2: the price of "b" is "free"`,
		"a: 1\nb: -2\n":                   `line 2: the price of "b" is "-2"`,
		"a: 1\nb: NaN\n":                  "line 2",
		"a: 1\nb: 0x1p1\n":                "line 2",
		"a: 1\nb: [1]\n":                  "line 2",
		"a,1\nb,1e7\n":                    "expected a number from 0 to 1000000",
		"m5,n/a\nb,1\n":                   `line 1: the price of "m5"`,
		"type,price\na,0,5\n":             "line 2: got 3 columns, expected the 2",
		"type,price,cost\na,2,1\n":        `line 1: ambiguous header: the columns ["price" "cost"]`,
		"type,Price,On Demand\na,2,1\n":   `the columns ["Price" "On Demand"] each give the on-demand price`,
		"type,lifecycle,spot\na,spot,1\n": `the columns ["lifecycle" "spot"]`,
		"type,cpu,list price\na,2,1\n":    "line 1: the header has no price column",
		"type,cpu,price\na,2\n":           "line 2: got 2 columns",
		"a,1\nA,2\n":                      `line 2: "A" costs both 1 and 2`,
		"a;1,234\n":                       `"1,234" is ambiguous: write 1.234 or 1234`,
		"a,4,0.2\n":                       "line 1: got 3 columns",
		"a,1\n,2\n":                       "line 2: got 1 columns",
		`{"a": 1, "": 2}`:                 "line 1: the instance type is empty",
		"{\"a\": 1,\n":                    "line",
		"a: 1\n---\nb: 2\n":               "more than one YAML document",

		strings.Repeat("#\n", maxFileSize): "larger than the limit of 32 MiB",
	} {
		_, err := Options{}.Read(strings.NewReader(text))
		assert.ErrorContains(t, err, expected, "%.40q", text)
	}
}

func FuzzRead(f *testing.F) {
	for _, text := range inputFormats {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		list, err := Options{}.Read(bytes.NewReader(data))
		if err != nil {
			return
		}
		require.NotEmpty(t, list)
		for _, o := range list.Offers() {
			_, found := list.Of(o.InstanceType, o.CapacityType)
			require.True(t, o.InstanceType != "" && found && o.Price >= 0 && o.Price <= maxPrice, "%+v", o)
		}
	})
}
