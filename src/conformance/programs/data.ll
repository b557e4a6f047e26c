@byte = global i8 1
@aligned = global i64 30, align 256
@zeros = global [1000 x i64] zeroinitializer
@table = constant [3 x i64] [i64 1, i64 2, i64 12]
@pointer = global ptr getelementptr (i64, ptr @table, i64 2)
@where = global ptr @aligned

define i64 @check() {
  %pointer = load ptr, ptr @pointer
  %twelve = load i64, ptr %pointer
  %last = getelementptr i64, ptr @zeros, i64 999
  %zero = atomicrmw add ptr %last, i64 %twelve seq_cst
  %written = load volatile i64, ptr %last
  %where = load ptr, ptr @where
  %thirty = load i64, ptr %where
  %address = ptrtoint ptr %where to i64
  %misalignment = and i64 %address, 255
  %faults = add i64 %zero, %misalignment
  %values = add i64 %written, %thirty
  %sum = add i64 %values, %faults
  ret i64 %sum
}
