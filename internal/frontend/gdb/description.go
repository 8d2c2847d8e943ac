package gdb

import (
	"fmt"
	"strings"
)

const vectorTypes = `<vector id="v4f" type="ieee_single" count="4"/><vector id="v2d" type="ieee_double" count="2"/>
<vector id="v16i8" type="int8" count="16"/><vector id="v8i16" type="int16" count="8"/>
<vector id="v4i32" type="int32" count="4"/><vector id="v2i64" type="int64" count="2"/>
<union id="vec128"><field name="v4_float" type="v4f"/><field name="v2_double" type="v2d"/>
<field name="v16_int8" type="v16i8"/><field name="v8_int16" type="v8i16"/><field name="v4_int32" type="v4i32"/>
<field name="v2_int64" type="v2i64"/><field name="uint128" type="uint128"/></union>
`

func featureTypes(feature string) string {
	switch feature {
	case "core":
		text := `<flags id="i386_eflags" size="4">`
		for bit, name := range strings.Fields("CF - PF - AF - ZF SF TF IF DF OF - - NT - RF VM AC VIF VIP ID") {
			if name != "-" {
				text += fmt.Sprintf(`<field name="%s" start="%d" end="%d"/>`, name, bit, bit)
			}
		}
		return text + "</flags>\n"
	case "sse":
		return vectorTypes
	case "avx512":
		return vectorTypes + `<vector id="v2ui128" type="uint128" count="2"/>` + "\n"
	}
	return ""
}

// targetDescription returns target.xml and the files that it includes. Delve
// reads no inline feature, and no include once the xi namespace is declared.
func targetDescription(registers []register) map[string]string {
	files, includes := map[string]string{}, ""
	for n, r := range registers {
		name := r.feature + ".xml"
		if files[name] == "" {
			includes += fmt.Sprintf("<xi:include href=%q/>\n", name)
			files[name] = fmt.Sprintf("<feature name=\"org.gnu.gdb.i386.%s\">\n%s", r.feature, featureTypes(r.feature))
		}
		group := ""
		switch {
		case r.name == "mxcsr":
			group = ` group="vector"`
		case r.word < 0 && r.kind == "int":
			group = ` group="float"`
		}
		files[name] += fmt.Sprintf("<reg name=%q bitsize=\"%d\" type=%q regnum=\"%d\"%s/>\n", r.name, 8*r.size, r.kind, n, group)
	}
	for name := range files {
		files[name] += "</feature>\n"
	}
	files["target.xml"] = "<?xml version=\"1.0\"?>\n<!DOCTYPE target SYSTEM \"gdb-target.dtd\">\n<target>\n" +
		"<architecture>i386:x86-64</architecture>\n<osabi>GNU/Linux</osabi>\n" + includes + "</target>\n"
	return files
}
