package protocol

import (
	"bytes"
	"reflect"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// layout is the fields of one version of a request, or of an array's entry, in their order on the wire.
// It lets a frame be measured without the allocations of decoding it.
type layout []field

type field struct {
	kind  fieldKind
	size  int    // of a fixedField
	inner layout // of an arrayField's entries, or of an optionalField
	nests bool   // a tagsField's values may have tagged fields of their own, which kmsg decodes
}

type fieldKind uint8

const (
	fixedField fieldKind = iota
	stringField
	bytesField
	arrayField
	optionalField // a struct, after a byte that says whether it is there
	tagsField
)

// leastTagBytes is the size of an empty tagged field.
const leastTagBytes = 2

// layoutVersions is above the version of every request that kmsg knows.
const layoutVersions = 32

var layouts [kmsg.MaxKey + 1][layoutVersions]atomic.Pointer[requestLayout]

type requestLayout struct {
	fields   layout
	flexible bool
}

// layoutOf returns nil for a request that kmsg does not know.
func layoutOf(key kmsg.Key, version int16) *requestLayout {
	if key < 0 || key > kmsg.MaxKey || version < 0 || version >= layoutVersions {
		return nil
	}
	cached := &layouts[key][version]
	if known := cached.Load(); known != nil {
		return known
	}
	request := key.Request()
	if request == nil {
		return nil
	}
	request.SetVersion(version)
	derived := &requestLayout{sample{request}.layoutOf(reflect.ValueOf(request).Elem()), request.IsFlexible()}
	if key == kmsg.Fetch && derived.flexible {
		derived.fields[len(derived.fields)-1].nests = true // ReplicaState is a tagged struct
	}
	cached.Store(derived)
	return derived
}

// sample finds a layout by changing one field of a request at a time, and watching its encoding. kmsg
// declares fields in their order on the wire, but does not say which versions have them, or which are tagged.
type sample struct{ request kmsg.Request }

func (s sample) layoutOf(v reflect.Value) (fields layout) {
	if _, tags := v.Addr().Interface().(*kmsg.Tags); tags || v.Kind() != reflect.Struct {
		return s.fieldOf(v)
	}
	for declared, value := range v.Fields() {
		if declared.Name != "Version" {
			fields = append(fields, s.layoutOf(value)...)
		}
	}
	return fields
}

// fieldOf is empty for a field that the version lacks. So it is for a tagged field, which the tagsField covers:
// setting one adds its tag and length to the encoding, and so more bytes than the value has.
func (s sample) fieldOf(v reflect.Value) layout {
	before, original := s.request.AppendTo(nil), reflect.New(v.Type()).Elem()
	original.Set(v)
	defer v.Set(original)
	f, inner, growth := change(v)
	after := s.request.AppendTo(nil)
	switch {
	case bytes.Equal(before, after):
		return nil
	case inner.IsValid():
		f.inner = s.layoutOf(inner)
	case len(after) != len(before)+growth:
		return nil
	}
	return layout{f}
}

// change gives a field that is at its default another value. It returns the new entry or struct, if there is
// one, and otherwise by how much the encoding grows.
func change(v reflect.Value) (f field, inner reflect.Value, growth int) {
	switch value := v.Addr().Interface().(type) {
	case *kmsg.Tags:
		const unusedTag = 100
		value.Set(unusedTag, nil)
		return field{kind: tagsField}, inner, 2
	case *string:
		*value += "x"
		return field{kind: stringField}, inner, 1
	case **string:
		*value = new("x")
		return field{kind: stringField}, inner, 1
	case *[]byte:
		*value = []byte("x")
		return field{kind: bytesField}, inner, 1
	case *[16]byte:
		value[0]++
	case *bool:
		*value = !*value
	case *float64:
		*value++
	default:
		switch {
		case v.Kind() == reflect.Slice:
			return field{kind: arrayField}, appendDefault(v), 0
		case v.Kind() == reflect.Pointer:
			v.Set(newDefault(v.Type().Elem()))
			return field{kind: optionalField}, v.Elem(), 0
		case v.CanInt():
			v.SetInt(v.Int() + 1)
		default:
			v.SetUint(v.Uint() + 1)
		}
	}
	return field{kind: fixedField, size: int(v.Type().Size())}, inner, 0
}

// newDefault returns a pointer to a value that has kmsg's defaults.
func newDefault(t reflect.Type) reflect.Value {
	pointer := reflect.New(t)
	if value, ok := pointer.Interface().(interface{ Default() }); ok {
		value.Default()
	}
	return pointer
}

// appendDefault adds an entry to a slice, and returns it.
func appendDefault(slice reflect.Value) reflect.Value {
	slice.Set(reflect.Append(slice, newDefault(slice.Type().Elem()).Elem()))
	return slice.Index(slice.Len() - 1)
}

// fieldReader reads the encodings that flexible versions change.
type fieldReader struct {
	kbin.Reader
	flexible bool
}

// length reads that of a string, of bytes or of an array. It is negative for null.
func (r *fieldReader) length(kind fieldKind) int {
	switch {
	case r.flexible && kind == arrayField:
		return int(r.CompactArrayLen())
	case r.flexible:
		return int(r.Uvarint()) - 1
	case kind == arrayField:
		return int(r.ArrayLen())
	case kind == stringField:
		return int(r.Int16())
	}
	return int(r.Int32())
}

// skipTags returns how many tagged fields there were, and their bytes.
func skipTags(r *kbin.Reader) (count, size int) {
	for n := r.Uvarint(); n > 0 && r.Ok(); n-- {
		r.Uvarint()
		count, size = count+1, size+len(r.Span(int(r.Uvarint())))
	}
	return count, size
}
