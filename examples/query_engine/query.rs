//! Rows, queries, and the interpreter that compiled queries are checked against.

/// `struct Row` of the library.
#[repr(C)]
pub(crate) struct Row {
    price: i64,
    quantity: i32,
    discount: i32,
    key: [u8; 16],
}

/// `struct Bucket` of the library.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Bucket {
    pub(crate) rows: i64,
    revenue: i64,
}

const BUCKETS: usize = 64;

pub(crate) type Buckets = [Bucket; BUCKETS];

/// Counts and sums the rows that pass `filter`, by the hash of the first bytes of their key.
pub(crate) struct Query {
    pub(crate) text: &'static str,
    pub(crate) filter: Expression,
    pub(crate) key_width: usize,
}

/// An integer. Comparisons give 0 or 1.
pub(crate) enum Expression {
    Number(i64),
    Column(Column),
    /// What the library's function of that name makes of the row.
    Revenue,
    Binary(Operator, Box<[Expression; 2]>),
}

/// In the order of the row's fields.
#[derive(Clone, Copy)]
pub(crate) enum Column {
    Price,
    Quantity,
    Discount,
}

#[derive(Clone, Copy)]
pub(crate) enum Operator {
    Less,
    And,
    Or,
}

impl Operator {
    pub(crate) fn of(self, left: Expression, right: Expression) -> Expression {
        Expression::Binary(self, Box::new([left, right]))
    }
}

impl Row {
    /// A row that looks random, and is the same in every run.
    pub(crate) fn numbered(number: u64) -> Self {
        let bits = u128::from(number).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835);
        let pick = |shift: u32, limit: u16| (bits >> shift) as u16 % limit;
        Self {
            price: pick(112, 1000).into(),
            quantity: pick(96, 50).into(),
            discount: pick(80, 11).into(),
            key: bits.to_be_bytes(),
        }
    }

    fn revenue(&self) -> i64 {
        self.price * i64::from(self.quantity) * i64::from(100 - self.discount)
    }
}

impl Expression {
    fn evaluate(&self, row: &Row) -> i64 {
        match self {
            Self::Number(number) => *number,
            Self::Column(Column::Price) => row.price,
            Self::Column(Column::Quantity) => row.quantity.into(),
            Self::Column(Column::Discount) => row.discount.into(),
            Self::Revenue => row.revenue(),
            Self::Binary(operator, operands) => {
                let [left, right] = operands.each_ref().map(|operand| operand.evaluate(row));
                match operator {
                    Operator::Less => (left < right).into(),
                    Operator::And => left & right,
                    Operator::Or => left | right,
                }
            }
        }
    }
}

impl Query {
    pub(crate) fn interpret(&self, rows: &[Row]) -> Buckets {
        let mut buckets: Buckets = [Bucket::default(); _];
        for row in rows.iter().filter(|row| self.filter.evaluate(row) != 0) {
            let mix = |hash: u64, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
            let hash = row.key[..self.key_width].iter().fold(0xcbf2_9ce4_8422_2325, mix);
            let bucket = &mut buckets[hash as usize % BUCKETS];
            bucket.rows += 1;
            bucket.revenue += row.revenue();
        }
        buckets
    }
}
