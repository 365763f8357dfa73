CREATE TABLE orders (id INTEGER PRIMARY KEY, item TEXT NOT NULL, status TEXT NOT NULL, note TEXT NOT NULL);

INSERT INTO orders VALUES
    (1040, 'desk lamp', 'delivered', 'it was signed for at the front door'),
    (1041, 'wool blanket', 'being packed', 'it leaves the warehouse tomorrow'),
    (1042, 'espresso machine', 'on its way', 'it left the Hamburg depot and is due in two days'),
    (1043, 'bread knife', 'on hold', 'the payment was declined'),
    (1044, 'cast-iron pan', 'cancelled', 'the refund has been paid');
